#include "hone/model/blocks/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "hone/ops/embedding.h"

namespace hone::model {

namespace {

constexpr const char* kInputGate = "per_layer_input_gate";
constexpr const char* kInputOut = "per_layer_projection";
constexpr const char* kInputOutNorm = "post_per_layer_input_norm";

}  // namespace

LayerInputs::LayerInputs(const Builder& make) {
  const Architecture& a = make.architecture();
  const int64_t width = a.layers * a.layer_input_size;
  table = make.table(a.names.body + kLayerTable, a.vocab_size, Role::kEmbedding, width);
  projection_ = make.linear(a.names.body + kLayerProjection, Matrix::kMlpIn, a.hidden_size, width,
                            /*has_bias=*/false);
  norm_ = make.norm(a.names.body, kLayerProjectionNorm, a.layer_input_size);
}

void LayerInputs::list(const Architecture& architecture, Modules& modules) {
  const std::string& body = architecture.names.body;
  modules.insert(modules.end(),
                 {lone_tensor(body + kLayerTable + ".weight", table, Role::kEmbedding),
                  {body + kLayerProjection, &projection_},
                  {body + kLayerProjectionNorm, &norm_}});
}

Tensor LayerInputs::forward(const BatchPass& pass, const Tensor& tokens,
                            const Tensor& embedded) const {
  const Architecture& a = pass.architecture;
  const ops::Context& context = pass.context;
  const Tensor projected =
      ops::linear(context, embedded, projection_).div(std::sqrt(a.hidden_size));
  const Tensors inputs =
      ops::norm(context, projected, norm_)
          .add(ops::look_up(context, {table}, tokens, a.padding_id), std::sqrt(a.layer_input_size))
          .div(std::numbers::sqrt2)
          .to(projected.scalar_type())
          .chunk(a.layers, 1);
  pass.layer_inputs.set(inputs, inputs[0].requires_grad());
  return pass.layer_inputs.join(embedded, inputs);
}

LayerInputGate::LayerInputGate(const Builder& make, const LayerSpec& layer) {
  const auto& [a, kind, prefix] = layer;
  gate_ = make.linear(prefix + kInputGate, Matrix::kMlpIn, a.hidden_size, a.layer_input_size,
                      /*has_bias=*/false);
  out_ = make.linear(prefix + kInputOut, Matrix::kMlpOut, a.layer_input_size, a.hidden_size,
                     /*has_bias=*/false);
  out_norm_ = make.norm(prefix, kInputOutNorm, a.hidden_size);
}

void LayerInputGate::list(const LayerSpec& layer, Modules& modules) {
  modules.insert(modules.end(), {{layer.prefix + kInputGate, &gate_},
                                 {layer.prefix + kInputOut, &out_},
                                 {layer.prefix + kInputOutNorm, &out_norm_}});
}

Tensor LayerInputGate::forward(const LayerPass& pass, const Tensor& x) const {
  const Branch branch{.pass = pass, .x = x, .residual = x, .out_norm = out_norm_};
  const Tensor gated =
      ops::activate(branch.context(), branch.architecture().activation,
                    branch.project({&gate_, 1})[0], pass.batch.layer_inputs.values()[pass.index]);
  return branch.add_projected(gated, out_);
}

}  // namespace hone::model
