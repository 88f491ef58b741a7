#include "hone/model/blocks/mlp.h"

namespace hone::model {

namespace {

int64_t mlp_size_in(const LayerSpec& layer) {
  return layer.kind.has_experts ? layer.a.shared_expert_size : layer.kind.mlp_size;
}

std::string mlp_name_in(const LayerSpec& layer, const std::string& dense) {
  if (!layer.kind.has_experts) return dense;
  return layer.a.names.shared_expert + dense.substr(dense.find('.'));
}

}  // namespace

Mlp::Mlp(const Builder& make, const LayerSpec& layer) {
  const Architecture& a = layer.a;
  const int64_t size = mlp_size_in(layer);
  const int64_t width = size * (a.gated_mlp && a.names.mlp_in.size() == 1 ? 2 : 1);
  for (const std::string& name : a.names.mlp_in) {
    in_.push_back(make.linear(layer.prefix + mlp_name_in(layer, name), Matrix::kMlpIn,
                              a.hidden_size, width, a.mlp_bias));
  }
  out_ = make.linear(layer.prefix + mlp_name_in(layer, a.names.mlp_out), Matrix::kMlpOut, size,
                     a.hidden_size, a.mlp_bias);
}

void Mlp::list(const LayerSpec& layer, Modules& modules) {
  const Architecture& a = layer.a;
  const int64_t size = mlp_size_in(layer);
  std::vector<std::string> names = a.names.mlp_in;
  for (std::string& name : names) name = mlp_name_in(layer, name);
  list_projections(layer.prefix, names, in_, std::vector(a.gated_mlp ? 2 : 1, size), modules);
  modules.push_back(
      {layer.prefix + mlp_name_in(layer, a.names.mlp_out), &out_, {Split::Axis::kInputs, {size}}});
}

Tensor Mlp::forward(const Branch& branch) const {
  const Architecture& a = branch.architecture();
  Tensors wide = branch.project(in_);  // Each is [tokens, mlp size] in the end.
  if (a.gated_mlp && wide.size() == 1) wide = wide[0].chunk(2, 1);
  wide.resize(2);
  return branch.add_activated(wide[0], wide[1], out_);
}

int64_t Mlp::kept_values(const LayerSpec& layer, Keeping keeping) {
  const Architecture& a = layer.a;
  const int64_t size = mlp_size_in(layer);
  const int64_t wide = (a.gated_mlp ? 2 : 1) * size;  // The activation's input.
  return wide / (keeping.halves_mlp ? 2 : 1) + (keeping.inputs ? a.hidden_size + size : 0) +
         (keeping.dora_outputs ? wide + a.hidden_size : 0);
}

}  // namespace hone::model
