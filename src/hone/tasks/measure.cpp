#include "hone/tasks/measure.h"

namespace hone::tasks {

Measures measure_own(const train::ModelRunner& runner, std::span<const data::Group> groups,
                     int64_t most_tokens, const Figures& figures, data::Portion portion) {
  Measures measures;
  for (const data::Group& group : groups) measures.resize(measures.size() + group.size());
  const auto compute = [&](const train::ModelRunner& own, const ops::Batch& batch) {
    return train::Loss{.kept = figures(own, batch)};
  };
  const auto collect = [&](const train::StepResults& results) {
    for (const auto& [batch, kept] : results.micro_batches) {
      for (const auto& [row, first, count] : batch.row_spans()) {
        for (const std::vector<double>& values : kept)
          measures[row].emplace_back(&values[first], &values[first] + count);
      }
    }
    return train::Metrics();
  };
  train::evaluate_step(runner, {data::make_shared_batches(groups, most_tokens, Random(0), portion),
                                compute, collect});
  return measures;
}

Measures measure(const train::ModelRunner& runner, std::span<const data::Group> groups,
                 int64_t most_tokens, const Figures& figures) {
  Measures measures = measure_own(runner, groups, most_tokens, figures, runner.mesh.portion());
  if (runner.mesh.portion().count == 1) return measures;
  for (const Json& portion : runner.mesh.by_portion(measures)) {
    for (size_t i = 0; i < measures.size(); ++i) {
      if (!portion[i].empty()) portion[i].get_to(measures[i]);
    }
  }
  return measures;
}

}  // namespace hone::tasks
