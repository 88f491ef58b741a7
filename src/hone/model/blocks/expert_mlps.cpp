#include "hone/model/blocks/expert_mlps.h"

#include <algorithm>

#include "hone/model/expert_stacks.h"
#include "hone/ops/routing.h"

namespace hone::model {
namespace {

std::string bias_name(const LayerSpec& layer, const char* module) {
  return fmt::format("{}{}.{}_bias", layer.prefix, layer.a.names.experts, module);
}

}  // namespace

ExpertMlps::ExpertMlps(const Builder& make, const LayerSpec& layer)
    : style_(layer.a.expert_style), activation_(layer.a.activation) {
  const auto& [a, kind, prefix] = layer;
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    gate_up_.push_back(make.linear(own + kExpertIn, Matrix::kMlpIn, a.hidden_size,
                                   2 * a.expert_size, /*has_bias=*/false));
    down_.push_back(make.linear(own + kExpertOut, Matrix::kMlpOut, a.expert_size, a.hidden_size,
                                /*has_bias=*/false));
  }
  if (style_ != ExpertStyle::kGptOss && !a.mlp_bias) return;
  gate_up_bias_ =
      make.floats({bias_name(layer, kExpertIn), {a.experts, 2 * a.expert_size}, Role::kBias});
  down_bias_ = make.floats({bias_name(layer, kExpertOut), {a.experts, a.hidden_size}, Role::kBias});
}

void ExpertMlps::list(const LayerSpec& layer, Modules& modules) {
  const auto& [a, kind, prefix] = layer;
  const double usage = static_cast<double>(a.experts_per_token) / a.experts;
  const int64_t size = a.expert_size;
  const Split by_outputs{Split::Axis::kOutputs, style_ == ExpertStyle::kGptOss
                                                    ? std::vector{2 * size}
                                                    : std::vector{size, size}};
  const Split by_inputs{Split::Axis::kInputs, {size}};
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    modules.push_back(
        {own + kExpertIn, &gate_up_[expert], by_outputs, usage, Role::kLinear, expert});
    modules.push_back({own + kExpertOut, &down_[expert], by_inputs, usage, Role::kLinear, expert});
  }
  modules.push_back(
      lone_tensor(bias_name(layer, kExpertIn), gate_up_bias_, Role::kBias, by_outputs));
  modules.push_back(lone_tensor(bias_name(layer, kExpertOut), down_bias_, Role::kBias));
}

// Makes [rows, expert size], from gates and ups side by side.
std::function<Tensor()> ExpertMlps::activator(const ops::Context& context,
                                              const Tensor& wide) const {
  if (style_ != ExpertStyle::kGptOss) {
    return [context, kind = activation_, halves = wide.chunk(2, 1)] {
      return ops::activate(context, kind, halves[0], halves[1]);
    };
  }
  return [context, wide] {
    constexpr double kLimit = 7;
    constexpr double kSharpness = 1.702;
    const Tensors halves = wide.unflatten(1, {-1, 2}).unbind(2);
    return ops::activate(context, ops::Activation::kSilu,
                         halves[0].clamp_max(kLimit).mul(kSharpness),
                         halves[1].clamp(-kLimit, kLimit).add(1).div(kSharpness));
  };
}

// Only `wide` is kept for the backward pass.
Tensor ExpertMlps::forward(const RoutedRows& rows, bool is_unread) const {
  const auto counted = [&](const std::vector<ops::Linear>& layers) {
    return std::span(layers).subspan(rows.first, rows.counts.size(-1));
  };
  Tensor wide =
      ops::grouped_linear(rows.context, rows.x, counted(gate_up_), rows.counts, {rows.remake});
  if (gate_up_bias_.defined()) wide = wide.add(gate_up_bias_.index_select(0, rows.experts));
  const auto activated = activator(rows.context, wide);
  // The gates come before the last product, where the rows are narrower.
  return ops::grouped_linear(
      rows.context, ops::scale_rows(activated, rows.gates), counted(down_), rows.counts,
      {[activated, gates = rows.gates] { return activated().mul_(gates); }, is_unread});
}

Tensors ExpertMlps::tensors() const {
  Tensors all = ops::tensors_of(gate_up_);
  std::ranges::move(ops::tensors_of(down_), std::back_inserter(all));
  all.push_back(gate_up_bias_);
  return all;
}

bool ExpertMlps::has_adapters() const {
  const auto is_adapted = [](const ops::Linear& layer) { return layer.adapter.has_value(); };
  return std::ranges::any_of(gate_up_, is_adapted) || std::ranges::any_of(down_, is_adapted);
}

ExpertMlps ExpertMlps::without_adapters() const {
  ExpertMlps plain = *this;
  std::ranges::for_each(plain.gate_up_, &ops::Linear::remove_adapter);
  std::ranges::for_each(plain.down_, &ops::Linear::remove_adapter);
  return plain;
}

}  // namespace hone::model
