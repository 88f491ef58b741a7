#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// Causal self-attention with grouped keys and values.
class Attention {
 public:
  Attention(const Builder& make, const std::string& prefix);

  void list(const Architecture& architecture, const std::string& prefix, Modules& modules);
  Tensor forward(const LayerPass& pass, const Tensor& x) const;
  // Its state in generation, on each of `tp` ranks.
  static ops::CacheShape cache_shape(const Architecture& architecture, int tp);
  // The numbers that it keeps of each token for the backward pass.
  static int64_t kept_values(const Architecture& architecture, Keeping keeping);

 private:
  Tensor attend(const LayerPass& pass, Tensors projected) const;

  ops::Norm norm_;
  std::vector<ops::Linear> in_;  // Query, key and value, or one for all three.
  ops::Norm query_norm_;
  ops::Norm key_norm_;
  Tensor query_scale_;  // [head size]
  ops::Linear out_;
  ops::Norm out_norm_;
};

}  // namespace hone::model
