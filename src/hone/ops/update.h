#pragma once

#include "hone/kernels/options.h"
#include "hone/ops/context.h"

// Operations on whole fp32 parameters, outside autograd.
namespace hone::ops {

using kernels::AdamWStep;

double sum_of_squares(const Context& context, const Tensor& values);

// One step of torch.optim.AdamW, in place on `weight`, `mean` and `variance`.
void adamw(const Context& context, const AdamWStep& step, const Tensor& grad, const Tensor& weight,
           const Tensor& mean, const Tensor& variance);

}  // namespace hone::ops
