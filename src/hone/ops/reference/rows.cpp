#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <algorithm>

#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

Tensor activation_of(Activation kind, const Tensor& x) {
  if (kind == Activation::kSilu) return at::silu(x);
  if (kind == Activation::kRelu) return x.relu();
  return at::gelu(x, kind == Activation::kGeluTanh ? "tanh" : "none");
}

}  // namespace

Tensor Backend::select_rows(const Tensor& x, const Tensor& rows, int64_t /*lanes*/) const {
  return x.index_select(0, rows);
}

Tensor Backend::embed(const Tensor& table, const Tensor& ids) const {
  return table.index_select(0, ids).to(at::kFloat);
}

Tensor Backend::norm(const Context& /*context*/, const Tensor& x, const Norm& layer) const {
  const Tensor centred = layer.kind == NormKind::kLayer ? x.sub(x.mean(-1, true)) : x;
  const Tensor deviation = centred.square().mean(-1, true).add(layer.eps).sqrt();
  const Tensor scaled = centred.div(deviation).mul(layer.weight);
  return layer.bias.defined() ? scaled.add(layer.bias) : scaled;
}

Tensors Backend::norm_with_skip(const Context& context, const Tensor& x, const Norm& layer) const {
  return {norm(context, x, layer), x};
}

Tensor Backend::rotate(const Tensor& x, const Rotation& rotation) const {
  const int64_t pairs = rotation.cos.size(1);
  const int64_t rest = std::max<int64_t>(rotation.head_size - 2 * pairs, 0);
  const Tensors halves =  // Each is [tokens, heads, its width].
      x.reshape({x.size(0), -1, 2 * pairs + rest}).split_with_sizes({pairs, pairs, rest}, 2);
  const Tensor cos = rotation.cos.unsqueeze(1);
  const Tensor sin = rotation.sin.unsqueeze(1);
  const Tensor first = halves[0].mul(cos).sub(halves[1].mul(sin));
  const Tensor second = halves[1].mul(cos).add(halves[0].mul(sin));
  return at::cat({first, second, halves[2]}, -1).reshape(x.sizes());
}

// A view of the values would keep all of a shared projection alive until the backward pass.
Tensors Backend::rotate_projections(const Tensors& projections, const Rotation& rotation) const {
  return {rotate(projections[0], rotation), rotate(projections[1], rotation),
          projections[2].contiguous()};
}

Tensors Backend::norm_and_rotate(const Context& context, const Tensors& projections,
                                 const std::array<Norm, 2>& norms, const Rotation& rotation) const {
  return rotate_projections({ops::norm(context, projections[0], norms[0]),
                             ops::norm(context, projections[1], norms[1]), projections[2]},
                            rotation);
}

Tensor Backend::activate(Activation kind, const Tensor& x, const Tensor& up) const {
  return up.defined() ? activation_of(kind, x).mul(up) : activation_of(kind, x);
}

}  // namespace hone::ops
