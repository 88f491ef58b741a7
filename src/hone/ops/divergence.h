#pragma once

#include "hone/ops/cross_entropy.h"

namespace hone::ops {

struct Teacher {
  Tensor hidden;  // A row for each of the student's.
  const Linear& head;
  double temperature = 1;  // Divides both models' logits.
  bool reverse = false;    // KL(student, teacher) in place of KL(teacher, student).
};

struct Divergence {
  Tensor total;  // The weighted sum of the rows; only this has a gradient.
  Tensor by_row;
};

// The KL divergence between two models' predictions, over the ids that both heads have. The fused
// path never holds more than `most_logits` of both together.
Divergence divergence(const Context& context, const Tensor& hidden, const Linear& head,
                      const Teacher& teacher, std::span<const float> weights,
                      int64_t most_logits = kMostLogitsAtOnce);

}  // namespace hone::ops
