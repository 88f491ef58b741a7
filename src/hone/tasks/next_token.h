#pragma once

#include <optional>

#include "hone/data/sampler.h"
#include "hone/data/splits.h"
#include "hone/tasks/blank_rows.h"
#include "hone/train/task.h"

namespace hone::tasks {

// Cross-entropy on the scored tokens. Fine-tuning and pre-training differ only in their data.
class NextToken final : public train::Task {
 public:
  explicit NextToken(const train::TaskSetup& setup);

  int64_t steps_per_epoch() const override { return sampler_.value().steps_per_epoch(); }
  int64_t longest_row() const override;
  std::string fingerprint() const override { return splits_.train.fingerprint(); }

  train::StepResult run_step(int64_t step, const train::Pass& pass,
                             const train::Backward& backward) override;
  train::Evaluation evaluate(const train::Pass& pass) override;
  train::Evaluation blank_evaluation() const override;

 private:
  const config::Config& config_;
  data::Splits splits_;
  std::optional<data::Sampler> sampler_;
  BlankRowWatch blank_rows_;
};

}  // namespace hone::tasks
