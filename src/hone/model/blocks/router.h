#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// Chooses each token's experts, and their weights.
class Router {
 public:
  // Each is [tokens, experts per token].
  struct Choice {
    Tensor experts;
    Tensor gates;
  };

  Router(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  // `input` is the branch's own.
  Choice choose(const Branch& branch, const Tensor& input) const;

 private:
  Tensor logits_of(const Branch& branch, const Tensor& input) const;

  ops::Linear projection_;
  // Any of these may be undefined.
  Tensor choice_bias_;    // [experts]
  Tensor input_scale_;    // [hidden]
  Tensor expert_scales_;  // [experts]
};

}  // namespace hone::model
