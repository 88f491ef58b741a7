#include "own_rows.h"

#include "hone/data/batching.h"
#include "hone/data/derive.h"
#include "hone/data/encode.h"
#include "hone/data/splits.h"
#include "hone/model/cost.h"
#include "hone/ops/losses.h"

namespace hone::python {
namespace {

int64_t max_length_of(const config::Config& config, const model::Architecture& architecture) {
  return data::resolve_max_length(config, {architecture.vocab_size, architecture.max_positions});
}

class TaskWithoutData final : public train::Task {
 public:
  TaskWithoutData(int64_t max_length, std::unique_ptr<train::Task> evaluator)
      : max_length_(max_length), evaluator_(std::move(evaluator)) {}

  int64_t steps_per_epoch() const override { return 1; }
  int64_t longest_row() const override { return max_length_; }
  std::string fingerprint() const override { return "the caller's rows"; }

  train::Step make_step(int64_t /*step*/, const train::ModelRunner& /*runner*/) override {
    throw Error("a task without data has no batch of its own");
  }

  train::Evaluation evaluate(const train::ModelRunner& runner) override {
    return evaluator_->evaluate(runner);
  }
  train::Evaluation blank_evaluation() const override {
    return evaluator_ ? evaluator_->blank_evaluation() : train::Evaluation{};
  }

 private:
  int64_t max_length_;
  std::unique_ptr<train::Task> evaluator_;
};

data::Example read_row(Json row, const data::Settings& settings) {
  data::Derivation(settings).apply(row);
  data::Example example = data::encode(data::read_example(row, settings), {}, settings).at(0);
  if (example.labels.empty()) example = data::fully_scored(example.tokens);
  if (example.scored_count() == 0) throw InputError("it has nothing to score; leave it out");
  // The model never reads a row's last token, which a sample may have past the last position.
  if (example.size() - 1 > settings.longest_whole_row()) {
    throw InputError("it has {} tokens, and data.max_length is {}; shorten it or raise that",
                     example.size(), settings.longest_whole_row());
  }
  return example;
}

}  // namespace

std::unique_ptr<train::Task> make_task_without_data(const train::TaskSetup& setup,
                                                    std::unique_ptr<train::Task> evaluator) {
  return std::make_unique<TaskWithoutData>(max_length_of(setup.config, setup.architecture),
                                           std::move(evaluator));
}

std::vector<data::Example> read_rows(const Json& rows, const train::Run& run) {
  const config::Config& config = run.config;
  const model::Architecture& architecture = run.model.decoder.architecture();
  data::Settings settings = data::make_settings(
      config, run.tokenizer, {architecture.vocab_size, architecture.max_positions});
  settings.split_chats = false;  // The caller gives a weight for each row.
  if (rows.empty()) throw InputError("rows: there are none; give at least one");
  std::vector<data::Example> examples;
  for (const Json& row : rows) {
    try {
      examples.push_back(read_row(row, settings));
    } catch (const InputError& error) {
      throw InputError("rows[{}]: {}", examples.size(), error.what());
    }
  }
  return examples;
}

std::vector<std::vector<float>> token_weights(std::span<const data::Example> rows,
                                              const Json& given, config::LossReduction reduction) {
  if (!given.is_null() && given.size() != rows.size()) {
    throw InputError("weights: there are {} for {} rows; give one for each", given.size(),
                     rows.size());
  }
  int64_t all_scored = 0;
  for (const data::Example& row : rows) all_scored += row.scored_count();
  std::vector<std::vector<float>> weights;
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t scored = rows[i].scored_count();
    const Json own = given.is_null() ? Json(1) : given[i];
    if (own.is_array() && std::ssize(own) != scored) {
      throw InputError("weights[{}]: there are {} for {} scored tokens; give one for each", i,
                       own.size(), scored);
    }
    double divisor = all_scored;
    if (reduction == config::LossReduction::kSequenceMean) divisor = std::ssize(rows) * scored;
    if (reduction == config::LossReduction::kRowSum) divisor = std::ssize(rows);
    std::vector<float>& factors = weights.emplace_back();
    for (int64_t token = 0; token < scored; ++token)
      factors.push_back((own.is_array() ? own[token] : own).get<double>() / divisor);
  }
  return weights;
}

train::Step learn_from(std::span<const data::Example> rows,
                       std::span<const std::vector<float>> weights, Random noise,
                       const train::ModelRunner& runner) {
  const auto loss = [weights](const train::ModelRunner& own, const ops::Batch& batch) {
    const Tensor factors =
        batch.upload_by_prediction([&](int32_t row, int64_t token) { return weights[row][token]; });
    const auto [hidden, context] = own.forward(batch);
    const Tensor total = ops::cross_entropy(context, hidden, own.decoder().head, batch.targets,
                                            factors.to(at::kFloat))
                             .total;
    return train::Loss{total, {{"loss", total}}};
  };
  const auto report = [rows](const train::StepResults& results) {
    train::Metrics metrics = results.sums;
    for (const data::Example& row : rows) {
      metrics.add("tokens", row.size());
      metrics.add("scored_tokens", row.scored_count());
    }
    return metrics;
  };
  return {data::make_batches(rows, runner.micro_batch_tokens, noise), loss, report};
}

std::vector<std::vector<float>> log_probabilities_of(std::span<const data::Example> rows,
                                                     const train::ModelRunner& runner) {
  const auto score = [](const train::ModelRunner& own, const ops::Batch& batch) {
    train::abandon_step_if_stopped();
    return train::Loss{.kept = {own.infer_log_probabilities(own.decoder(), batch)}};
  };
  std::vector<std::vector<float>> by_row(rows.size());
  const auto collect = [&](const train::StepResults& results) {
    for (const auto& [batch, kept] : results.micro_batches) {
      for (const auto& [row, first, count] : batch.row_spans())
        by_row[row].assign(&kept[0][first], &kept[0][first] + count);
    }
    return train::Metrics();
  };
  train::evaluate_step(
      runner, {data::make_batches(rows, runner.micro_batch_tokens, Random(0)), score, collect});
  return by_row;
}

}  // namespace hone::python
