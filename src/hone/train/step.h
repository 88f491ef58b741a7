#pragma once

#include <functional>
#include <vector>

#include "hone/config/values.h"
#include "hone/data/batch.h"
#include "hone/ops/readback.h"
#include "hone/train/metrics.h"
#include "hone/train/runner.h"

namespace hone::train {

// What a task gives for one micro-batch. All of it stays on the device until the step's end.
struct Loss {
  Tensor total;  // Its share of the step's loss, with the gradient. Undefined in an evaluation.
  config::Named<Tensor> sums;  // Single numbers, which are added over the micro-batches and ranks.
  Tensors kept;                // Whatever else the report needs.
};

// Those tensors' values.
struct StepResults {
  struct MicroBatch {
    data::Batch batch;
    std::vector<std::vector<double>> kept;
  };

  Metrics sums;
  std::vector<MicroBatch> micro_batches;  // This rank's.

  // 0 if no rank had a micro-batch.
  double sum(std::string_view name) const { return sums.find(name).value_or(0); }
};

// One step's work.
struct Step {
  std::vector<data::Batch> batches;  // This rank's micro-batches.
  // Runs the model on one of them. It must not read the device.
  std::function<Loss(const ModelRunner&, const ops::Batch&)> loss;
  // The figures to log: in training, at least `loss` and `tokens`. All ranks call it together.
  std::function<Metrics(const StepResults&)> report;
};

// Until the update a step has changed nothing, so a signal need not wait for the rest of it. A task
// calls this between the parts of long work in make_step().
struct StepAbandoned : std::exception {};
void abandon_step_if_stopped(const parallel::Mesh& mesh = parallel::Mesh::alone());

// A step whose batches are on the device.
struct ReadyStep {
  ReadyStep(const ModelRunner& runner, Step step);

  std::vector<ops::Batch> batches;
  decltype(Step::loss) loss;
  decltype(Step::report) report;
  double flops = 0;  // The model's, on this rank.
};

// A step whose micro-batches have been taken, and whose figures are still on the device.
class TakenStep {
 public:
  // The one loop over micro-batches. In training it adds to the gradients.
  TakenStep(ModelRunner runner, ReadyStep step, ops::Readback& readback);

  // Reads the device. All ranks call it together.
  Metrics report();
  // The model's, on all ranks, once the step is reported.
  double flops() const { return flops_; }

 private:
  struct Pending {
    data::Batch batch;
    config::Named<ops::Readback::Ticket> sums;
    std::vector<ops::Readback::Ticket> kept;
  };

  void balance_experts(ModelRunner& runner, std::span<const ops::Batch> batches);

  const parallel::Mesh& mesh_;
  std::function<Metrics(const StepResults&)> report_;
  ops::Readback& readback_;
  std::vector<Pending> pending_;
  std::optional<ops::Readback::Ticket> balance_loss_;
  double flops_ = 0;
};

// Takes and reports a step without dropout or gradients.
Metrics evaluate_step(const ModelRunner& runner, Step step);

}  // namespace hone::train
