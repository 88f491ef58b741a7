#include "hone/tasks/next_token.h"

#include <cmath>
#include <numeric>

#include "hone/data/batching.h"
#include "hone/ops/losses.h"

namespace hone::tasks {
namespace {

constexpr int64_t kEvaluatedAtOnce = 256;  // Rows; bounds the memory, and changes no result.

// What each example's token losses are multiplied by. It comes from the whole step, so that no
// split into micro-batches changes the loss.
std::vector<double> example_weights(std::span<const data::Example> examples,
                                    const config::Train& train) {
  const config::LossReduction reduction = train.loss_reduction;
  std::vector<double> scored;
  for (const data::Example& example : examples) scored.push_back(example.scored_count());
  const double tokens = std::accumulate(scored.begin(), scored.end(), 0.0);
  const double rows = std::ranges::count_if(scored, [](double count) { return count > 0; });
  std::vector<double> weights;
  for (const double count : scored) {
    double divisor = tokens;
    if (reduction == config::LossReduction::kSequenceMean) divisor = rows * count;
    if (reduction == config::LossReduction::kRowSum) divisor = rows;
    weights.push_back(count > 0 ? train.loss_weight / divisor : 0);
  }
  return weights;
}

struct Tally {
  double loss = 0;
  double correct = 0;
  double tokens = 0;

  void add(const Tally& other) {
    loss += other.loss;
    correct += other.correct;
    tokens += other.tokens;
  }

  train::Metrics metrics() const {
    train::Metrics figures;
    figures.set("loss", loss / tokens);
    figures.set("perplexity", std::exp(loss / tokens));
    figures.set("accuracy", correct / tokens);
    return figures;
  }
};

Tally tally_of(const train::ModelRunner& runner, std::span<const data::Example> examples) {
  const auto score = [count = std::ssize(examples)](const train::ModelRunner& own,
                                                    const ops::Batch& batch) {
    const auto [hidden, context] = own.forward(batch);
    const Tensor ones = hidden.new_ones({hidden.size(0)});
    const ops::CrossEntropy result =
        ops::cross_entropy(context, hidden, own.decoder().head, batch.targets, ones);
    const auto total = [&](const Tensor& values) {
      return batch.sum_by_example(values, count).sum();
    };
    return train::Loss{.sums = {{"loss", total(result.losses)},
                                {"correct", total(result.correct)},
                                {"tokens", total(ones)}}};
  };
  const train::Metrics sums = train::evaluate_step(
      runner,
      {data::make_batches(examples, runner.micro_batch_tokens, Random(0), runner.mesh.portion()),
       score});
  return {sums.find("loss").value_or(0), sums.find("correct").value_or(0),
          sums.find("tokens").value_or(0)};
}

}  // namespace

NextToken::TokenLosses NextToken::loss_of(const train::ModelRunner& runner, const ops::Batch& batch,
                                          const Tensor& weights) {
  const auto [hidden, context] = runner.forward(batch);
  const ops::CrossEntropy result =
      ops::cross_entropy(context, hidden, runner.decoder().head, batch.targets, weights);
  return {result.total, {{"loss", result.losses}}};
}

train::Step NextToken::make_step(int64_t step, const train::ModelRunner& runner) {
  const std::vector<data::Example> rows = examples(step);
  const Tensor weights = runner.upload(example_weights(rows, config().train));  // [examples]
  const auto loss = [this, weights](const train::ModelRunner& own, const ops::Batch& batch) {
    const auto [total, figures] = loss_of(own, batch, batch.by_prediction(weights).to(at::kFloat));
    train::Loss result{total, {}, BlankRowWatch::probe(own, batch)};
    for (const auto& [name, values] : figures)
      result.sums.emplace_back(name,
                               batch.sum_by_example(values, weights.size(0)).mul(weights).sum());
    return result;
  };

  int64_t tokens = 0;
  int64_t scored = 0;
  for (const data::Example& example : rows) {
    // With data.score_last, a row's token beyond its length is only a target.
    tokens += std::min(example.size(), config().data.max_length.value_or(example.size()));
    scored += example.scored_count();
  }
  const auto report = [this, &decoder = runner.decoder(), tokens,
                       scored](const train::StepResults& results) {
    blank_rows_.warn(decoder, results);
    train::Metrics metrics = results.sums;
    metrics.add("loss", 0);
    metrics.set("tokens", tokens);
    metrics.set("scored_tokens", scored);
    return metrics;
  };
  return {data::make_batches(rows, runner.micro_batch_tokens, dropout_noise(step),
                             runner.mesh.portion()),
          loss, report};
}

train::Evaluation NextToken::evaluate(const train::ModelRunner& runner) {
  return evaluate_sets([&](const data::Dataset& dataset) {
    Tally tally;
    for_each_part(dataset, kEvaluatedAtOnce,
                  [&](int64_t /*first*/, const auto& part) { tally.add(tally_of(runner, part)); });
    return tally;
  });
}

train::Evaluation NextToken::blank_evaluation() const {
  return evaluate_sets([](const data::Dataset& /*dataset*/) { return Tally{.tokens = 1}; });
}

}  // namespace hone::tasks
