#pragma once

#include "hone/tasks/row_task.h"

namespace hone::tasks {

// Learns a score by which the chosen answer beats the rejected one (Bradley and Terry, 1952).
class RewardModel final : public RowTask {
 public:
  using RowTask::RowTask;

 private:
  train::Step step_on(const train::ModelRunner& runner, std::span<const data::Example> rows,
                      Random noise) override;
  Means means_of(const train::Metrics& sums, double rows) const override;
};

// Learns each text's class.
class Classifier final : public RowTask {
 public:
  using RowTask::RowTask;

 private:
  train::Step step_on(const train::ModelRunner& runner, std::span<const data::Example> rows,
                      Random noise) override;
  Means means_of(const train::Metrics& sums, double rows) const override;
};

}  // namespace hone::tasks
