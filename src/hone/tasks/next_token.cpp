#include "hone/tasks/next_token.h"

#include <cmath>
#include <numeric>

#include "hone/data/batching.h"
#include "hone/model/cost.h"
#include "hone/ops/cross_entropy.h"

namespace hone::tasks {
namespace {

constexpr int64_t kEvaluatedAtOnce = 256;  // Rows; bounds the memory, and changes no result.

// What each example's token losses are multiplied by. It comes from the whole step, so that no
// split into micro-batches changes the loss.
std::vector<double> example_weights(std::span<const data::Example> examples,
                                    config::LossReduction reduction) {
  std::vector<double> scored;
  for (const data::Example& example : examples) scored.push_back(example.scored_count());
  const double tokens = std::accumulate(scored.begin(), scored.end(), 0.0);
  const double rows = std::ranges::count_if(scored, [](double count) { return count > 0; });
  std::vector<double> weights;
  for (const double count : scored) {
    double divisor = tokens;
    if (reduction == config::LossReduction::kSequenceMean) divisor = rows * count;
    if (reduction == config::LossReduction::kRowSum) divisor = rows;
    weights.push_back(count > 0 ? 1 / divisor : 0);
  }
  return weights;
}

ops::CrossEntropy loss_of(const train::Pass& pass, const ops::Context& context,
                          const data::Batch& batch, std::span<const float> weights) {
  const Tensor hidden = pass.decoder.forward(context, batch, pass.options);
  if (!context.noise || !pass.decoder.head().adapter) {
    return ops::cross_entropy(context, hidden, pass.decoder.head(), batch.targets, weights);
  }
  std::vector<uint64_t> noise;
  noise.reserve(batch.scored.size());
  for (const int32_t token : batch.scored) noise.push_back(batch.noise[token]);
  ops::Context scored_only = context;
  scored_only.noise = std::make_shared<const std::vector<uint64_t>>(std::move(noise));
  return ops::cross_entropy(scored_only, hidden, pass.decoder.head(), batch.targets, weights);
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

Tally score(const train::Pass& pass, const data::Dataset& dataset) {
  const at::NoGradGuard no_graph;
  Tally tally;
  for (int64_t first = 0; first < dataset.size(); first += kEvaluatedAtOnce) {
    std::vector<data::Example> examples;
    for (int64_t row = first; row < std::min(first + kEvaluatedAtOnce, dataset.size()); ++row) {
      examples.push_back(dataset.example(row));
    }
    for (const data::Batch& batch :
         data::make_batches(examples, pass.micro_batch_tokens, Random(0))) {
      const std::vector<float> ones(batch.targets.size(), 1);
      const ops::CrossEntropy result = loss_of(pass, pass.context, batch, ones);
      tally.add({result.losses.sum(at::kDouble).item<double>(), result.correct.sum().item<double>(),
                 static_cast<double>(ones.size())});
    }
  }
  return tally;
}

}  // namespace

NextToken::NextToken(const train::TaskSetup& setup)
    : config_(setup.config), blank_rows_(setup.tokenizer) {
  const data::ModelLimits limits{setup.architecture.vocab_size, setup.architecture.max_positions};
  if (setup.evaluation_only) {
    splits_.eval = data::load_eval_sets(config_, setup.tokenizer, limits, setup.threads);
    return;
  }
  splits_ = data::load_splits(config_, setup.tokenizer, limits, setup.threads);
  sampler_.emplace(splits_.train, config_.data.batch_size, config_.data.shuffle, config_.seed);
}

int64_t NextToken::longest_row() const {
  int64_t longest = std::max<int64_t>(splits_.train.stats().longest, 1);
  for (const data::NamedDataset& set : splits_.eval) {
    longest = std::max(longest, set.dataset.stats().longest);
  }
  return longest;
}

train::StepResult NextToken::run_step(int64_t step, const train::Pass& pass,
                                      const train::Backward& backward) {
  const std::vector<data::Example> examples = sampler_.value().examples(step);
  const std::vector<double> by_example = example_weights(examples, config_.train.loss_reduction);
  const Random noise = Random(config_.seed).fork("dropout").fork(step);
  const model::Flops flops(pass.decoder);
  train::StepResult result;
  double loss = 0;
  for (const data::Batch& batch : data::make_batches(examples, pass.micro_batch_tokens, noise)) {
    blank_rows_.look_at(pass.decoder, batch.tokens);
    std::vector<float> weights;
    weights.reserve(batch.rows.size());
    for (const int32_t row : batch.rows) weights.push_back(static_cast<float>(by_example[row]));
    ops::Context context = pass.context;
    context.noise = std::make_shared<const std::vector<uint64_t>>(batch.noise);

    const ops::CrossEntropy part = loss_of(pass, context, batch, weights);
    backward(part.total);
    const auto* losses = part.losses.const_data_ptr<float>();
    for (size_t i = 0; i < batch.rows.size(); ++i) loss += by_example[batch.rows[i]] * losses[i];
    result.flops += flops.of(batch);
  }
  int64_t tokens = 0;
  for (const data::Example& example : examples) tokens += example.size();
  result.metrics.set("loss", loss);
  result.metrics.set("tokens", tokens);
  return result;
}

train::Evaluation NextToken::evaluate(const train::Pass& pass) {
  train::Evaluation evaluation;
  Tally all;
  for (const auto& [name, dataset] : splits_.eval) {
    const Tally tally = score(pass, dataset);
    evaluation.sets.emplace_back(name, tally.metrics());
    all.add(tally);
  }
  evaluation.overall = all.metrics();
  return evaluation;
}

train::Evaluation NextToken::blank_evaluation() const {
  train::Evaluation evaluation{Tally{.tokens = 1}.metrics()};
  for (const data::NamedDataset& set : splits_.eval) {
    evaluation.sets.emplace_back(set.name, evaluation.overall);
  }
  return evaluation;
}

}  // namespace hone::tasks
