#pragma once

#include "hone/config/dpo.h"
#include "hone/ops/tensor.h"

// DPO's losses, as TRL computes them.
namespace hone::tasks {

// One side of every pair. Each tensor is [pairs] of fp64.
struct Answer {
  Tensor sum;  // Of its tokens' log-probabilities.
  Tensor reference;
  Tensor tokens;
  Tensor rival;  // Under AOT: see rivals_of().

  Tensor gain() const { return sum.sub(reference); }
  Tensor mean() const { return sum.div(tokens); }
};

// [pairs]
Tensor preference_loss(const config::Dpo& keys, const Answer& chosen, const Answer& rejected);

// AOT compares sorted lists, so a pair meets a figure of whichever pair has the same rank. This
// gives each answer that figure. All three have the chosen and the rejected side in turns.
std::vector<double> rivals_of(const config::Dpo& keys, std::span<const double> sums,
                              std::span<const double> references);

}  // namespace hone::tasks
