#pragma once

#include "hone/ops/linear.h"

namespace hone::ops {

// What is asked of each row of logits. All lie on the logits' device.
struct Predictions {
  Tensor targets;  // int32
  Tensor weights;  // Of each loss; undefined when no gradient is wanted.
  Tensor losses;
  Tensor
      correct;  // bool: whether the target has the first of the largest logits. May be undefined.
  double temperature = 1;  // Divides the logits; the gradient is that of the quotients.

  Predictions rows(int64_t first, int64_t count) const;
};

// Fills in the results and overwrites the logits: with weights, by the gradient of the weighted sum
// of the losses. With a share of the vocabulary, the peers exchange four numbers a row.
void softmax_cross_entropy(const Tensor& logits, const Predictions& predictions,
                           const std::optional<Share>& share);

}  // namespace hone::ops
