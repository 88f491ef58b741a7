#pragma once

#include "hone/tasks/reference.h"
#include "hone/tasks/row_task.h"
#include "hone/train/callback.h"

namespace hone::tasks {

// Kahneman-Tversky optimisation (Ethayarajh et al., 2024), from answers that are good or bad.
class Kto final : public RowTask {
 public:
  explicit Kto(const train::TaskSetup& setup) : RowTask(setup), reference_(setup) {}

  std::unique_ptr<train::Callback> make_callback() override { return reference_.make_keeper(); }

 private:
  train::Step step_on(const train::ModelRunner& runner, std::span<const data::Example> rows,
                      Random noise) override;
  Means means_of(const train::Metrics& sums, double rows) const override;
  // What the policy has gained on answers to other prompts, and at least 0.
  double estimate_kl(const train::ModelRunner& runner, std::span<const data::Example> rows);

  Reference reference_;
};

}  // namespace hone::tasks
