#include "hone/model/blocks/mlp.h"

namespace hone::model {

Mlp::Mlp(const Builder& make, const std::string& prefix) {
  const Architecture& a = make.architecture();
  const ModuleNames& names = a.names;
  const int64_t width = a.mlp_size * (a.gated_mlp && names.mlp_in.size() == 1 ? 2 : 1);
  norm_ = make.norm(prefix, names.mlp_norm, a.hidden_size);
  for (const std::string& name : names.mlp_in)
    in_.push_back(make.linear(prefix + name, Matrix::kMlpIn, a.hidden_size, width, a.mlp_bias));
  out_ =
      make.linear(prefix + names.mlp_out, Matrix::kMlpOut, a.mlp_size, a.hidden_size, a.mlp_bias);
  out_norm_ = make.norm(prefix, names.mlp_out_norm, a.hidden_size);
}

void Mlp::list(const Architecture& architecture, const std::string& prefix, Modules& modules) {
  const Architecture& a = architecture;
  modules.push_back({prefix + a.names.mlp_norm, &norm_});
  list_projections(prefix, a.names.mlp_in, in_, std::vector(a.gated_mlp ? 2 : 1, a.mlp_size),
                   modules);
  modules.push_back({prefix + a.names.mlp_out, &out_, {Split::Axis::kInputs, {a.mlp_size}}});
  modules.push_back({prefix + a.names.mlp_out_norm, &out_norm_});
}

Tensor Mlp::forward(const LayerPass& pass, const Tensor& x) const {
  const Architecture& a = pass.batch.architecture;
  Tensors wide = pass.project(x, norm_, in_);  // Each is [tokens, mlp size] in the end.
  if (a.gated_mlp && wide.size() == 1) wide = wide[0].chunk(2, 1);
  wide.resize(2);
  const auto activated = [context = pass.batch.context, kind = a.activation, wide] {
    return ops::activate(context, kind, wide[0], wide[1]);
  };
  return pass.add_projected(LayerPass::Branch::kFeedForward, x, activated(), out_, out_norm_,
                            {pass.remaker(activated), pass.is_recomputed});
}

int64_t Mlp::kept_values(const Architecture& architecture, Keeping keeping) {
  const Architecture& a = architecture;
  const int64_t wide = (a.gated_mlp ? 2 : 1) * a.mlp_size;
  int64_t values = a.hidden_size + wide;  // The inputs of the norm and of the activation.
  if (!a.names.mlp_out_norm.empty()) values += a.hidden_size;
  if (keeping.inputs) values += a.hidden_size + a.mlp_size;
  return values + (keeping.dora_outputs ? wide + a.hidden_size : 0);
}

}  // namespace hone::model
