#include "hone/model/router_stats.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

namespace hone::model {
namespace {

Tensor stack_defined(Tensors by_layer) {
  std::erase_if(by_layer, [](const Tensor& tensor) { return !tensor.defined(); });
  return at::stack(by_layer);
}

// [layers, experts]
Tensor counts_in(const Tensor& sums) { return sums.slice(0, 1); }

// At least 1, so that a step without tokens has figures of 0.
Tensor all_choices(const Tensor& sums) { return counts_in(sums).sum().clamp_min(1); }

}  // namespace

RouterStats::RouterStats(const Architecture& architecture, at::Device device) {
  const Tensor zeros = at::zeros({architecture.experts}, at::device(device).dtype(at::kDouble));
  for (const LayerKind& kind : architecture.layer_kinds)
    probabilities_.push_back(kind.has_experts ? zeros : Tensor());
  counts_ = probabilities_;
}

void RouterStats::add(int64_t layer, const Tensor& chosen, const Tensor& logits,
                      const Tensor& token_mask) {
  Tensor counted = logits.new_ones({logits.size(0), 1}, at::kDouble);
  if (token_mask.defined()) counted = counted.mul(token_mask.unsqueeze(1));
  probabilities_[layer] = probabilities_[layer].add(logits.detach().softmax(1).mul(counted).sum(0));
  counts_[layer] =
      counts_[layer].index_add(0, chosen.flatten(), counted.expand_as(chosen).flatten());
}

Tensor RouterStats::sums() const {
  return at::cat({stack_defined(probabilities_).sum(0, /*keepdim=*/true), stack_defined(counts_)});
}

Tensor expert_loads(const Tensor& sums) { return counts_in(sums).sum(0).div(all_choices(sums)); }

Tensor highest_load(const Tensor& sums) {
  const Tensor counts = counts_in(sums);
  return counts.amax().mul(counts.numel()).div(all_choices(sums));
}

Tensor balance_loss(const Tensor& sums, int64_t experts_per_token) {
  return balance_gradient(sums, experts_per_token).mul(sums[0]).sum();
}

Tensor balance_gradient(const Tensor& sums, int64_t experts_per_token) {
  const Tensor routed_tokens = all_choices(sums).div(experts_per_token);
  return expert_loads(sums).mul(sums.size(1) * experts_per_token).div(routed_tokens);
}

}  // namespace hone::model
