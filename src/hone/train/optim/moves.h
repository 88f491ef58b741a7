#pragma once

#include <cmath>

#include "hone/ops/update.h"
#include "hone/train/optim/rules.h"

// What the update rules share.
namespace hone::train {

inline Tensor zeros_like(const Tensor& weight) { return weight.new_zeros(weight.sizes()); }

// One fp64 number. Unlike Tensor::norm(), this gives the same bits on any number of threads.
inline Tensor norm_of(const Move& move, const Tensor& values) {
  return ops::sum_of_squares(move.context, values).sqrt();
}

inline Tensor rms_of(const Move& move, const Tensor& values) {
  return norm_of(move, values).div(std::sqrt(static_cast<double>(values.numel())));
}

// By a rate that is one number on the device.
inline void descend(const Move& move, const Tensor& direction, const Tensor& rate) {
  move.weight.addcmul_(direction, rate.to(at::kFloat), -1);
}

inline Tensor clipped_gradient(const Move& move) {
  return move.gradient_scale == 1 ? move.gradient : move.gradient.mul_(move.gradient_scale);
}

inline Tensor gradient_with_l2(const Move& move) {
  const Tensor gradient = clipped_gradient(move);
  return move.decay == 0 ? gradient : gradient.add_(move.weight, move.decay);
}

inline void decay_weight(const Move& move) {
  if (move.decay != 0) move.weight.mul_(1 - move.rate * move.decay);
}

}  // namespace hone::train
