#pragma once

#include "hone/ops/backend.h"

// Operations on whole fp32 parameters, outside autograd.
namespace hone::ops {

// One fp64 number, whose bits do not depend on the number of threads.
inline Tensor sum_of_squares(const Context& context, const Tensor& values) {
  return context.backend->sum_of_squares(values);
}

// One step of torch.optim.AdamW, in place on `weight`, `mean` and `variance`.
inline void adamw(const Context& context, const AdamWStep& step, const Tensor& grad,
                  const Tensor& weight, const Tensor& mean, const Tensor& variance) {
  context.backend->adamw(step, grad, weight, mean, variance);
}

// Its values, in fp32. Only the mean is signed.
Tensor decoded_moment(const Backend& backend, const CodedMoment& moment, bool is_signed);

// adamw() with moments in 8 bits. The step uses the new moments before they are rounded.
inline void coded_adamw(const Context& context, const AdamWStep& step, const Tensor& grad,
                        const Tensor& weight, const CodedMoment& mean,
                        const CodedMoment& variance) {
  context.backend->coded_adamw(step, grad, weight, mean, variance);
}

}  // namespace hone::ops
