#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// Causal self-attention with grouped keys and values.
class Attention {
 public:
  Attention(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);

 private:
  // Queries, keys and values, of those that the layer makes. It sets `gates` if it has them.
  Tensors project(const Branch& branch, Tensor& gates) const;
  Tensors prepare(const LayerPass& pass, Tensors projected) const;

  std::vector<ops::Linear> in_;  // Query, key and value, or the first few, or one for all three.
  ops::Norm query_norm_;
  ops::Norm key_norm_;
  Tensor query_scale_;  // [head size]
  Tensor sinks_;        // [heads]
  ops::Linear out_;
};

}  // namespace hone::model
