#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

// Gemma 4 gives each layer an embedding of its own, beside the residual stream.
namespace hone::model {

inline constexpr const char* kLayerTable = "embed_tokens_per_layer";
inline constexpr const char* kLayerProjection = "per_layer_model_projection";
inline constexpr const char* kLayerProjectionNorm = "per_layer_projection_norm";

// Makes those of all layers, from the tokens and from their usual embedding.
class LayerInputs {
 public:
  explicit LayerInputs(const Builder& make);

  void list(const Architecture& architecture, Modules& modules);
  // Leaves them in the pass, and gives `embedded` again.
  Tensor forward(const BatchPass& pass, const Tensor& tokens, const Tensor& embedded) const;

  Tensor table;  // [vocabulary, layers * size]

 private:
  ops::Linear projection_;
  ops::Norm norm_;
};

// A layer's third branch, in which the stream gates that layer's input.
class LayerInputGate {
 public:
  LayerInputGate(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const LayerPass& pass, const Tensor& x) const;

 private:
  ops::Linear gate_, out_;
  ops::Norm out_norm_;
};

}  // namespace hone::model
