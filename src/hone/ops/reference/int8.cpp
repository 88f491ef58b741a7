#include "hone/ops/reference/int8.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "hone/base/integers.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/int8.h"

namespace hone::ops {
namespace {

Tensor turned(const Tensor& rows) {
  const int64_t depth = round_up(rows.size(1), kInt8Block);
  std::vector<float> signs(depth);
  for (int64_t i = 0; i < depth; ++i) signs[i] = int8_sign(i % kInt8Block);
  Tensor x =
      at::constant_pad_nd(rows.to(at::kFloat), {0, depth - rows.size(1)}).mul(float_tensor(signs));
  for (int64_t distance = 1; distance < kInt8Block; distance *= 2) {
    const Tensors halves = x.reshape({-1, 2 * distance}).chunk(2, 1);
    x = at::cat({halves[0].add(halves[1]), halves[0].sub(halves[1])}, 1);
  }
  return x.reshape({rows.size(0), depth});
}

// The codes times their scales.
Tensor coded(const Tensor& rows, int64_t sharers) {
  Tensors parts = turned(rows).split(sharers, 1);
  for (Tensor& part : parts) {
    const Tensor range = part.abs().amax(1, true).clamp_min(kInt8LeastRange);
    part = part.mul(range.new_full({}, 127).div(range)).round().mul(range.div(127));
  }
  return at::cat(parts, 1);
}

Tensor coded_in_4_bits(const Tensor& rows) {
  Tensors parts = turned(rows).split(kInt8Group, 1);
  for (Tensor& part : parts) {
    const Tensor size = part.abs().amax(1, true).clamp_min(kInt8LeastRange);
    const Tensor scale = size.where(part.amax(1, true).ge(size), size.neg()).div(kInt4Extreme);
    part = part.mul(scale.reciprocal()).round().clamp_max(-kInt4Extreme - 1).mul(scale);
  }
  return at::cat(parts, 1);
}

Tensor product(const Tensor& x, const Tensor& weight, int bits = 8) {
  const Tensor values = weight.detach();
  const Tensor right = bits == 4 ? coded_in_4_bits(values) : coded(values, kInt8Span);
  return coded(x.detach(), kInt8Group).mm(right.t()).div(kInt8Block);
}

}  // namespace

Tensor int8_product(const Context& context, const Tensor& x, const Tensor& weight) {
  const auto backward = [=, type = scalar_type_of(context.precision)](const Tensors& grads) {
    const auto rounded = [&](const Tensor& it) { return it.detach().to(type).to(at::kFloat); };
    return Tensors{x.requires_grad() ? product(grads[0], weight.t()) : Tensor(),
                   weight.requires_grad() ? rounded(grads[0]).t().mm(rounded(x)) : Tensor()};
  };
  return with_backward({product(x, weight, context.integers.layer_bits)}, {x, weight}, {},
                       backward)[0];
}

}  // namespace hone::ops
