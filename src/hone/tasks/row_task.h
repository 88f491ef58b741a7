#pragma once

#include "hone/data/batching.h"
#include "hone/tasks/data_task.h"
#include "hone/tasks/means.h"

namespace hone::tasks {

// A task whose figures are means over its rows, in training and in evaluation alike.
class RowTask : public DataTask {
 public:
  using DataTask::DataTask;

  train::Step make_step(int64_t step, const train::ModelRunner& runner) final;
  train::Evaluation evaluate(const train::ModelRunner& runner) final;
  train::Evaluation blank_evaluation() const final;

 protected:
  // Its report, or without one its sums, goes to means_of().
  virtual train::Step step_on(const train::ModelRunner& runner, std::span<const data::Example> rows,
                              Random noise) = 0;
  // A sum that is missing is 0.
  virtual Means means_of(const train::Metrics& sums, double rows) const = 0;
};

// Only the sides of one pair share tokens, so a pair is never cut.
int64_t room_for_pairs(std::span<const data::Group> pairs, int64_t most_tokens);

}  // namespace hone::tasks
