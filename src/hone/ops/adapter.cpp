#include "hone/ops/adapter.h"

#include <limits>

#include "hone/ops/backend.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/linear.h"

namespace hone::ops {
namespace {

// Dividing by this leaves a row of zeros as it is.
constexpr float kTiny = std::numeric_limits<float>::min();

}  // namespace

Tensor adapter_input(const Context& context, const Tensor& x, const Adapter& adapter) {
  return dropout(context, x, adapter.dropout, adapter.site, adapter.first_input);
}

Magnitude initial_magnitude(const Weight& weight) {
  const Tensor squares = weight.out_by_in().to(at::kFloat).square().sum(1);
  return {squares.sqrt(), squares};
}

// The adapted rows' lengths count as constants, as in the DoRA paper. |w + bA|^2 is
// |w|^2 + 2 b.(Aw) + |bA|^2, so that weight is never formed.
Tensor magnitude_factors(const Context& context, const Linear& layer) {
  const Adapter& adapter = *layer.adapter;
  const Magnitude& magnitude = *adapter.magnitude;
  if (magnitude.factors.defined()) return magnitude.factors;
  const Tensor a = adapter.a.detach();
  const Tensor b = adapter.b.detach().mul(adapter.scale);
  const Tensor crossed =
      linear(context.with_fp32_results(), a, Linear{layer.weight}).t();  // [out, rank]
  const Context exact = context.exact();
  const Tensor overlaps = linear(exact, b, Linear{{linear(exact, a, Linear{{a}})}});
  const Tensor gains = crossed.mul(2).add(overlaps).mul(b).sum(1);
  if (layer.is_sharded_by(TpShard::Kind::kInputs)) layer.shard->group->all_reduce(gains);
  return magnitude.lengths.div(gains.add(magnitude.frozen_squares).clamp_min(kTiny).sqrt());
}

void freeze_adapter(const Context& context, Linear& layer) {
  if (!layer.adapter || layer.adapter->a.is_meta()) return;
  const at::NoGradGuard no_graph;
  Adapter& adapter = *layer.adapter;
  if (adapter.magnitude) adapter.magnitude->factors = magnitude_factors(context, layer);
  adapter.packed_a = context.backend->pack(context.with({}), {adapter.a}, /*for_backward=*/false);
  adapter.packed_b = context.backend->pack(context.with({}), {adapter.b}, /*for_backward=*/false);
}

Tensor merged_weight(const Linear& layer) {
  const at::NoGradGuard no_graph;
  const Weight& weight = layer.weight;
  Tensor matrix = weight.out_by_in().to(at::kFloat, false, /*copy=*/!weight.quantized);
  if (const auto& adapter = layer.adapter) {
    matrix.addmm_(adapter->b, adapter->a, 1, adapter->scale);
    if (const auto& magnitude = adapter->magnitude)
      matrix.mul_(magnitude->lengths.div(matrix.norm(2, 1).clamp_min(kTiny)).unsqueeze(1));
  }
  return (weight.transposed ? matrix.t() : matrix).contiguous();
}

}  // namespace hone::ops
