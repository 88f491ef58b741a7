#pragma once

#include "hone/ops/gpu/driver.h"
#include "hone/ops/linear.h"

// Matrix products on cuBLAS: factors in the context's precision, sums and results in fp32.
namespace hone::ops::gpu {

// A layer's weight as such a factor, [out, in]. A quantised one is expanded.
Tensor factor_of(const Context& context, const Linear& layer);
// Outside autograd.
Tensor product(const Context& context, const Tensor& left, const Tensor& right);

Tensor affine(const Context& context, const Tensor& x, const Linear& layer);

}  // namespace hone::ops::gpu
