#pragma once

#include "hone/tasks/blank_rows.h"
#include "hone/tasks/data_task.h"

namespace hone::tasks {

// Cross-entropy on the scored tokens. Fine-tuning and pre-training differ only in their data.
class NextToken : public DataTask {
 public:
  explicit NextToken(const train::TaskSetup& setup)
      : DataTask(setup), blank_rows_(setup.tokenizer) {}

  train::StepResult run_step(int64_t step, const train::Pass& pass,
                             const train::Backward& backward) override;
  train::Evaluation evaluate(const train::Pass& pass) override;
  train::Evaluation blank_evaluation() const override;

 protected:
  struct Loss {
    Tensor total;  // Weighted; it has the gradient.
    // Figures for each prediction, whose weighted sums are logged. The first is `loss`.
    config::Named<Tensor> figures;
  };

  virtual Loss loss_of(const train::Pass& pass, const data::Batch& batch,
                       std::span<const float> weights);

 private:
  BlankRowWatch blank_rows_;
};

}  // namespace hone::tasks
