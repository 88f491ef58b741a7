#pragma once

#include "hone/tasks/blank_rows.h"
#include "hone/tasks/data_task.h"

namespace hone::tasks {

// Cross-entropy on the scored tokens. Fine-tuning and pre-training differ only in their data.
class NextToken : public DataTask {
 public:
  explicit NextToken(const train::TaskSetup& setup)
      : DataTask(setup), blank_rows_(setup.tokenizer) {}

  train::Step make_step(int64_t step, const train::ModelRunner& runner) override;
  bool knows_steps_ahead() const override { return true; }
  train::Evaluation evaluate(const train::ModelRunner& runner) override;
  train::Evaluation blank_evaluation() const override;

 protected:
  struct TokenLosses {
    Tensor total;  // Weighted; it has the gradient.
    // Each is [predictions], whose weighted sums are logged. The first is `loss`.
    config::Named<Tensor> figures;
  };

  // `weights` is [predictions].
  virtual TokenLosses loss_of(const train::ModelRunner& runner, const ops::Batch& batch,
                              const Tensor& weights);

 private:
  BlankRowWatch blank_rows_;
};

}  // namespace hone::tasks
