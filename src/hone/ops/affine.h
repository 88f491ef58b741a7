#pragma once

#include "hone/ops/linear.h"

namespace hone::ops {

// The products of linear layers: weight, bias and the adapter's two matrices, plus the residual.
Tensors affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
               const Tensor& residual, const Thrift& thrift);

}  // namespace hone::ops
