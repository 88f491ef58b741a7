#pragma once

#include "hone/ops/readback.h"
#include "hone/train/run.h"

// What a step does with the trained parameters' gradients between the backward passes and the
// update.
namespace hone::train {

void zero_gradients(const Run& run);
// Sums them over the ranks, and takes the loss scale out again.
void reduce_gradients(const Run& run, double loss_scale);

// Their length as one vector, which is computed now and read when it is asked for.
class GradientNorm {
 public:
  GradientNorm(const Run& run, ops::Readback& readback);

  // All ranks call it together.
  double value() const;

 private:
  const parallel::Mesh& mesh_;
  ops::Readback& readback_;
  std::optional<ops::Readback::Ticket> squares_;  // Unless other ranks count all the pieces.
};

// Returns the factor that the optimizer still has to apply, which it does in its own pass.
double clip_gradients(const Run& run, double norm);

}  // namespace hone::train
