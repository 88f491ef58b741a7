#include "hone/ops/elementwise.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

void check_fit(const Rotation& rotation, const Tensor& x) {
  const int64_t head_size = std::max(rotation.head_size, 2 * rotation.cos.size(1));
  require(rotation.cos.size(0) == x.size(0) && x.size(1) % head_size == 0,
          "rotate: [{}, {}] angles do not fit [{}, {}]", rotation.cos.size(0), rotation.cos.size(1),
          x.size(0), x.size(1));
}

void check_fit(const Rotation& rotation, const Tensors& projections) {
  require(projections.size() == 3, "rotate: {} projections for 3", projections.size());
  check_fit(rotation, projections[0]);
  check_fit(rotation, projections[1]);
}

}  // namespace

Tensor norm(const Context& context, const Tensor& x, const Norm& layer) {
  const int64_t width = layer.weight.numel();
  require(x.size(1) % width == 0, "norm: {} weights for rows of {}", width, x.size(1));
  if (width < x.size(1)) return norm(context, x.reshape({-1, width}), layer).reshape(x.sizes());
  return context.backend->norm(context, x, layer.with_whole_weight());
}

Tensors norm_with_skip(const Context& context, const Tensor& x, const Norm& layer) {
  require(x.size(1) == layer.weight.numel(), "norm: {} weights for rows of {}",
          layer.weight.numel(), x.size(1));
  return context.backend->norm_with_skip(context, x, layer.with_whole_weight());
}

Rotation Rotation::at(const Tensor& positions, const Tensor& frequencies, double amplitude,
                      int64_t head_size) {
  // In fp32 whatever the precision: bf16 cannot tell position 256 from 257.
  const Tensor angles = positions.to(at::kFloat).outer(frequencies);
  return {angles.cos().mul_(amplitude), angles.sin().mul_(amplitude), head_size};
}

Tensor rotate(const Context& context, const Tensor& x, const Rotation& rotation) {
  check_fit(rotation, x);
  return context.backend->rotate(x, rotation);
}

Tensors rotate_projections(const Context& context, const Tensors& projections,
                           const Rotation& rotation) {
  check_fit(rotation, projections);
  return context.backend->rotate_projections(projections, rotation);
}

Tensors norm_and_rotate(const Context& context, const Tensors& projections,
                        const std::array<Norm, 2>& norms, const Rotation& rotation) {
  check_fit(rotation, projections);
  return context.backend->norm_and_rotate(
      context, projections, {norms[0].with_whole_weight(), norms[1].with_whole_weight()}, rotation);
}

Tensor activate(const Context& context, Activation kind, const Tensor& x, const Tensor& up) {
  require(!up.defined() || up.sizes() == x.sizes(), "activate: the two inputs differ in shape");
  return context.backend->activate(kind, x, up);
}

// A column is added to a key's lower half, so a later first column is another key.
Tensor dropout_keys(const Context& context, uint64_t site, int64_t first_column) {
  constexpr int64_t kLowerHalf = 0xffffffff;
  Tensor keys = context.backend->random_bits(context.noise, site, 1);
  if (first_column == 0) return keys;
  return keys.bitwise_and(~kLowerHalf).bitwise_or(keys.add(first_column).bitwise_and(kLowerHalf));
}

Tensor dropout(const Context& context, const Tensor& x, double rate, uint64_t site,
               int64_t first_column) {
  if (!context.drops(rate)) return x;
  require(context.noise.size(0) == x.size(0), "dropout: {} keys for {} rows", context.noise.size(0),
          x.size(0));
  return context.backend->dropout(x, dropout_keys(context, site, first_column), rate);
}

}  // namespace hone::ops
