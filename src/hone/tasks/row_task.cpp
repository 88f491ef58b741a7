#include "hone/tasks/row_task.h"

namespace hone::tasks {

train::Step RowTask::make_step(int64_t step, const train::ModelRunner& runner) {
  const std::vector<data::Example> rows = examples(step);
  int64_t tokens = 0;
  for (const data::Example& row : rows) tokens += row.size();
  train::Step work = step_on(runner, rows, dropout_noise(step));
  work.report = [this, sums_of = work.report, count = std::ssize(rows),
                 tokens](const train::StepResults& results) {
    train::Metrics metrics = means_of(sums_of ? sums_of(results) : results.sums, count).metrics();
    metrics.set("tokens", tokens);
    return metrics;
  };
  return work;
}

train::Evaluation RowTask::evaluate(const train::ModelRunner& runner) {
  constexpr int64_t kRowsAtOnce = 256;
  return evaluate_sets([&](const data::Dataset& dataset) {
    Means means;
    for_each_part(dataset, kRowsAtOnce, [&](int64_t /*first*/, const auto& part) {
      means.add(means_of(train::evaluate_step(runner, step_on(runner, part, Random(0))),
                         std::ssize(part)));
    });
    return means;
  });
}

train::Evaluation RowTask::blank_evaluation() const {
  return evaluate_sets([&](const data::Dataset& /*dataset*/) { return means_of({}, 1); });
}

int64_t room_for_pairs(std::span<const data::Group> pairs, int64_t most_tokens) {
  for (const data::Group& pair : pairs)
    most_tokens = std::max(most_tokens, pair.front().size() + pair.back().size());
  return most_tokens;
}

}  // namespace hone::tasks
