#pragma once

#include "hone/model/model.h"
#include "hone/plan/budget.h"

namespace hone::plan {

// One micro-batch on one device.
struct MicroBatch {
  int64_t tokens = 0;
  int64_t recomputed_layers = 0;
  ops::Precision precision = ops::Precision::kFloat32;
};

// The most bytes that its activations and their gradients take at once.
int64_t activation_memory(const model::Model& model, const MicroBatch& batch, const Budget& budget);

}  // namespace hone::plan
