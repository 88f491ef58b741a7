#pragma once

#include <cstdint>

#include "hone/base/random.h"
#include "hone/ops/tensor.h"

// A mask is a bool tensor of its weight's shape, true where the weight is kept.
namespace hone::train {

int64_t count_kept(const Tensor& mask);

// Flips the `count` kept places with the smallest |score|, or the `count` pruned places with the
// largest. `random` decides between equal scores, and so decides all if `scores` is undefined.
void prune(const Tensor& mask, int64_t count, const Tensor& scores, Random random);
void grow(const Tensor& mask, int64_t count, const Tensor& scores, Random random);

// Sets the pruned places of fp32 `values` to zero, whatever they hold.
void apply_mask(const Tensor& mask, const Tensor& values);

}  // namespace hone::train
