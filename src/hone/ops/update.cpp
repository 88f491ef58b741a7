#include "hone/ops/update.h"

#include "hone/kernels/cpu/update.h"
#include "hone/ops/gpu/rowwise.h"
#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

std::span<const float> span_of(const Tensor& tensor) {
  return {floats_of(tensor), static_cast<size_t>(tensor.numel())};
}

}  // namespace

double sum_of_squares(const Context& context, const Tensor& values) {
  if (context.fused && !values.is_cpu()) return std::pow(values.detach().norm().item<double>(), 2);
  if (!context.fuses(values)) return reference::sum_of_squares(values);
  return kernels::cpu::sum_of_squares(span_of(values));
}

void adamw(const Context& context, const AdamWStep& step, const Tensor& grad, const Tensor& weight,
           const Tensor& mean, const Tensor& variance) {
  if (context.fuses(weight)) {
    kernels::cpu::adamw(step, span_of(grad), floats_of(weight), floats_of(mean),
                        floats_of(variance));
  } else if (gpu::uses(gpu::Kernel::kAdamW, context, weight)) {
    gpu::adamw(step, grad, weight, mean, variance);
  } else {
    reference::adamw(step, grad, weight, mean, variance);
  }
}

}  // namespace hone::ops
