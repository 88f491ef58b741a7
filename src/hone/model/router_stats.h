#pragma once

#include "hone/model/architecture.h"
#include "hone/ops/tensor.h"

namespace hone::model {

// What the routers chose over some tokens. It stays on the device.
class RouterStats {
 public:
  RouterStats(const Architecture& architecture, at::Device device);

  // `chosen` is [tokens, experts per token] and `logits` is [tokens, experts]. `token_mask` is
  // [tokens], or undefined if no token is padding.
  void add(int64_t layer, const Tensor& chosen, const Tensor& logits, const Tensor& token_mask);

  // [1 + layers, experts] of fp64: each expert's summed probabilities, and then its count in each
  // layer that has experts. The sum of several ranks' is that of all their tokens.
  Tensor sums() const;

 private:
  // For each layer, [experts]; undefined for a dense one.
  Tensors probabilities_;
  Tensors counts_;
};

// Each of these takes such sums.

// [experts]: each one's share of the choices in all layers. They add up to 1.
Tensor expert_loads(const Tensor& sums);
// The busiest expert of any layer, as a multiple of an even share.
Tensor highest_load(const Tensor& sums);
// The Switch Transformer's, with the layers pooled as transformers pools them: experts times the
// sum, over the experts, of their share of the tokens times their mean probability.
Tensor balance_loss(const Tensor& sums, int64_t experts_per_token);
// [experts]: that loss's gradient at each expert's probability, for one token in one layer.
Tensor balance_gradient(const Tensor& sums, int64_t experts_per_token);

}  // namespace hone::model
