#pragma once

#include "hone/ops/context.h"

namespace hone::ops {

// x times the transposed weight, which is [out, in], as ops/int8.h defines it. x's gradient is such
// a product too. The weight's has the context's precision.
Tensor int8_product(const Context& context, const Tensor& x, const Tensor& weight);

}  // namespace hone::ops
