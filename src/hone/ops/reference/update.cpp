#include <cmath>

#include "hone/ops/backend.h"

namespace hone::ops {

Tensor Backend::sum_of_squares(const Tensor& values) const {
  return values.detach().to(at::kDouble).square().sum();
}

void Backend::adamw(const AdamWStep& step, const Tensor& grad, const Tensor& weight,
                    const Tensor& mean, const Tensor& variance) const {
  const at::NoGradGuard no_graph;
  const auto count = static_cast<double>(step.step);
  const Tensor scaled = grad.mul(step.gradient_scale);
  mean.lerp_(scaled, 1 - step.beta1);
  variance.mul_(step.beta2).addcmul_(scaled, scaled, 1 - step.beta2);
  const Tensor deviation = variance.div(1 - std::pow(step.beta2, count)).sqrt().add(step.eps);
  weight.mul_(1 - step.learning_rate * step.weight_decay)
      .addcdiv_(mean, deviation, -step.learning_rate / (1 - std::pow(step.beta1, count)));
}

}  // namespace hone::ops
