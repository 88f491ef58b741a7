#include "hone/model/blocks/delta_net.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <cmath>

#include "hone/model/blocks/heads.h"
#include "hone/model/blocks/recurrent.h"

namespace hone::model {

namespace {

int64_t value_width(const DeltaNetSizes& sizes) { return sizes.value_heads * sizes.value_size; }

// Queries, keys and values.
int64_t channels_of(const DeltaNetSizes& sizes) {
  return 2 * sizes.key_heads * sizes.key_size + value_width(sizes);
}

// Their names and widths.
std::vector<std::pair<const char*, int64_t>> projections_of(const DeltaNetSizes& sizes) {
  if (sizes.is_fused) {
    return {{"in_proj_qkvz", channels_of(sizes) + value_width(sizes)},
            {"in_proj_ba", 2 * sizes.value_heads}};
  }
  return {{"in_proj_qkv", channels_of(sizes)},
          {"in_proj_z", value_width(sizes)},
          {"in_proj_b", sizes.value_heads},
          {"in_proj_a", sizes.value_heads}};
}

// Gives each head this length.
Tensor with_length(const ops::Context& context, const Tensor& x, int64_t size, double length) {
  const Tensor weight = x.new_full({size}, length / std::sqrt(size), at::kFloat);
  return ops::norm(context, x, {ops::NormKind::kRms, 1e-6 / size, weight});
}

}  // namespace

DeltaNet::DeltaNet(const Builder& make, const LayerSpec& layer) {
  const Architecture& a = layer.a;
  const DeltaNetSizes& sizes = a.delta_net;
  const std::string own = layer.prefix + "linear_attn.";
  for (const auto& [name, width] : projections_of(sizes))
    in_.push_back(
        make.linear(own + name, Matrix::kKeyValue, a.hidden_size, width, /*has_bias=*/false));
  filter_ = make.filter(own + "conv1d", channels_of(sizes));
  step_bias_ = make.vector(own + "dt_bias", sizes.value_heads, Role::kBias, 1);
  log_rate_ = make.floats({.name = own + "A_log",
                           .shape = {sizes.value_heads},
                           .role = Role::kBias,
                           .deviation = 1,
                           .distribution = Initializer::Distribution::kLogOfRate});
  norm_ = {a.norm, a.norm_eps, make.vector(own + "norm.weight", sizes.value_size, Role::kNorm, 1)};
  out_ = make.linear(own + "out_proj", Matrix::kAttentionOut, value_width(sizes), a.hidden_size,
                     /*has_bias=*/false);
}

void DeltaNet::list(const LayerSpec& layer, Modules& modules) {
  const std::string own = layer.prefix + "linear_attn.";
  for (size_t i = 0; const auto& [name, width] : projections_of(layer.a.delta_net))
    modules.push_back({own + name, &in_[i++]});
  modules.insert(modules.end(), {lone_tensor(own + "conv1d.weight", filter_, Role::kFilter),
                                 lone_tensor(own + "dt_bias", step_bias_, Role::kBias),
                                 lone_tensor(own + "A_log", log_rate_, Role::kBias),
                                 {own + "norm", &norm_},
                                 {own + "out_proj", &out_}});
}

Tensors DeltaNet::project(const Branch& branch) const {
  const DeltaNetSizes& sizes = branch.architecture().delta_net;
  Tensors projected = branch.project(in_);
  if (!sizes.is_fused) return projected;
  const int64_t sharers = sizes.value_heads / sizes.key_heads;
  const int64_t values = sharers * sizes.value_size;
  const Tensors wide =
      split_interleaved(projected[0], {sizes.key_size, sizes.key_size, values, values});
  const Tensors narrow = split_interleaved(projected[1], {sharers, sharers});
  return {at::cat({wide[0], wide[1], wide[2]}, 1), wide[3].contiguous(), narrow[0].contiguous(),
          narrow[1].contiguous()};
}

Tensor DeltaNet::forward(const Branch& branch) const {
  const ops::Context context = branch.context().with_fp32_results();
  const Architecture& a = branch.architecture();
  const int64_t key_size = a.delta_net.key_size;
  const int64_t keys = a.delta_net.key_heads * key_size;
  const Tensors projected = project(branch);
  const Tensors mixed =
      ops::activate(context, a.activation, convolve(branch.pass, projected[0], filter_))
          .split_with_sizes({keys, keys, value_width(a.delta_net)}, 1);
  const Tensor out = delta_rule(
      branch.pass,
      {.query = with_length(context, mixed[0], key_size, 1 / std::sqrt(key_size)),
       .key = with_length(context, mixed[1], key_size, 1),
       .value = mixed[2].contiguous(),
       .log_decay =
           at::softplus(projected[3].to(at::kFloat).add(step_bias_)).mul(log_rate_.exp().neg()),
       .strength = projected[2].to(at::kFloat).sigmoid(),
       .key_size = key_size});
  const auto gated = [context = branch.context(), gates = projected[1],
                      normed = ops::norm(branch.context(), out, norm_)] {
    return ops::activate(context, ops::Activation::kSilu, gates, normed);
  };
  return branch.add_projected(gated(), out_, branch.pass.remaker(gated));
}

int64_t DeltaNet::kept_values(const LayerSpec& layer, Keeping keeping) {
  const int64_t channels = channels_of(layer.a.delta_net);
  const int64_t values = value_width(layer.a.delta_net);
  // The inputs of the convolution, the activation, the norms and the rule; the rule's errors and
  // output; the gates and what they multiply.
  return 4 * channels + 3 * values + (keeping.inputs ? layer.a.hidden_size + values : 0) +
         (keeping.dora_outputs ? channels + values + layer.a.hidden_size : 0);
}

int64_t DeltaNet::state_values(const Architecture& architecture) {
  const DeltaNetSizes& sizes = architecture.delta_net;
  return (architecture.convolution_taps - 1) * channels_of(sizes) +
         sizes.key_size * value_width(sizes);
}

}  // namespace hone::model
