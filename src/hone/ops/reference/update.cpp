#include "hone/ops/update.h"

#include <ATen/ops/bucketize.h>
#include <ATen/ops/constant_pad_nd.h>

#include <cmath>

#include "hone/ops/host_tensors.h"
#include "hone/ops/moment_levels.h"

namespace hone::ops {
namespace {

// [blocks, kMomentBlock], with zeros at the end.
Tensor in_moment_blocks(const Tensor& values) {
  const int64_t size = values.numel();
  return at::constant_pad_nd(values.flatten(), {0, round_up(size, kMomentBlock) - size})
      .view({-1, kMomentBlock});
}

Tensor shaped_like(const Tensor& like, const Tensor& blocks) {
  return blocks.flatten().narrow(0, 0, like.numel()).view(like.sizes());
}

void encode_moment(const Backend& backend, const Tensor& values, const CodedMoment& moment,
                   bool is_signed) {
  const Tensor blocks = in_moment_blocks(values);
  moment.scales.copy_(blocks.abs().amax(1));
  const Tensor shares =
      blocks.mul(moment.scales.clamp_min(kLeastMomentScale).reciprocal().unsqueeze(1));
  const Tensor borders = backend.upload(float_tensor(moment_borders(is_signed)));
  moment.codes.copy_(shaped_like(values, at::bucketize(shares, borders, /*out_int32=*/true)));
}

}  // namespace

Tensor decoded_moment(const Backend& backend, const CodedMoment& moment, bool is_signed) {
  const Tensor levels = backend.upload(float_tensor(moment_levels(is_signed)));
  const Tensor values = levels.index_select(0, moment.codes.flatten().to(at::kInt));
  return shaped_like(moment.codes, in_moment_blocks(values).mul(moment.scales.unsqueeze(1)));
}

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

void Backend::coded_adamw(const AdamWStep& step, const Tensor& grad, const Tensor& weight,
                          const CodedMoment& mean, const CodedMoment& variance) const {
  const at::NoGradGuard no_graph;
  const Tensor means = decoded_moment(*this, mean, /*is_signed=*/true);
  const Tensor variances = decoded_moment(*this, variance, /*is_signed=*/false);
  adamw(step, grad, weight, means, variances);
  encode_moment(*this, means, mean, /*is_signed=*/true);
  encode_moment(*this, variances, variance, /*is_signed=*/false);
}

}  // namespace hone::ops
