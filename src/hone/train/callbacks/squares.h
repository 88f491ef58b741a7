#pragma once

#include "hone/ops/update.h"

namespace hone::train {

// Of a tensor of any type and layout; 0 for a gradient that does not exist.
inline double squares_of(const ops::Context& context, const Tensor& values) {
  if (!values.defined()) return 0;
  return ops::sum_of_squares(context, values.detach().to(at::kFloat).contiguous());
}

}  // namespace hone::train
