#pragma once

#include "hone/ops/embedding.h"
#include "hone/ops/linear.h"

namespace hone::ops {

// From the last hidden state to the vocabulary.
struct Head {
  Linear projection;
  std::optional<TrainedRows> rows;
  double soft_cap = 0;  // Unless 0, a logit y becomes soft_cap * tanh(y / soft_cap).

  // Of all shards together.
  int64_t vocabulary() const {
    return projection.shard ? projection.shard->whole : projection.outputs();
  }
};

// [rows, vocabulary]. The losses in losses.h never hold them all.
Tensor logits(const Context& context, const Tensor& hidden, const Head& head);

Tensor soft_cap(const Tensor& x, double cap);

// One fp32 matrix that does what the weight, the adapter and the trained rows do.
Tensor merged_weight(const Head& head);

}  // namespace hone::ops
