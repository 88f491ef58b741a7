#include "hone/plan/activations.h"

#include <algorithm>

#include "hone/backends/cuda/backend.h"
#include "hone/model/sharding.h"

namespace hone::plan {
namespace {

using backends::cuda::Cuda;

// What is there beside the layers that keep their activations: either at the head, or later while
// a layer is differentiated.
struct Extra {
  int64_t layer;  // Bytes that one keeps of a token.
  int64_t at_head;
  int64_t at_layer;
};

int64_t head_gradient_bytes(const ops::Linear& head, int tp) {
  return head.weight.values.requires_grad() ? head.weight.values.numel() * 4 / tp : 0;
}

// In the mean over the layers.
int64_t kept_values(const model::Architecture& a, model::Keeping keeping) {
  int64_t values = 0;
  for (int64_t layer = 0; layer < a.layers; ++layer)
    values += model::Layer::kept_values({a, layer}, keeping);
  return values / a.layers;
}

// Of the widest feed-forward block, with so many of its experts.
int64_t widest_mlp(const model::Architecture& a, int64_t experts) {
  int64_t widest = 0;
  for (const model::LayerKind& kind : a.layer_kinds)
    widest = std::max(widest, kind.has_experts ? experts * a.expert_size : kind.mlp_size);
  return widest;
}

Extra on_cpu(const model::Model& model, const model::Architecture& a, const MicroBatch& batch,
             const Budget& budget) {
  const int tp = budget.mesh.tp;
  const int64_t tokens = batch.tokens;
  const bool has_dora = model.lora && model.lora->dora;
  const bool halves = batch.precision == ops::Precision::kBFloat16 && !budget.is_compiled;
  const ops::Linear& head = model.decoder.head.projection;
  const model::Keeping keeping{.inputs = !model::remakes_activations(a),
                               .dora_outputs = has_dora,
                               .halves_attention = halves,
                               .halves_mlp = halves && tp == 1 && !has_dora};
  const int64_t layer = kept_values(a, keeping) * 4;
  const int64_t rows = std::min(tokens, ops::chunk_rows(head, ops::Context().logits_at_once));
  return {layer, rows * a.vocab_size * 4 + head_gradient_bytes(head, tp), tokens * layer * 3 / 2};
}

// The largest matrix that is rounded or expanded for one product, which is gone after it.
int64_t rounded_weight_bytes(const model::Model& model, const model::Architecture& a,
                             int64_t factor_size) {
  const auto stays = [&](const model::Parameter& parameter) {
    return parameter.role != model::Role::kLinear ||
           (parameter.value.element_size() == factor_size && !parameter.value.requires_grad());
  };
  if (std::ranges::all_of(model.decoder.parameters(), stays)) return 0;
  return 2 * widest_mlp(a, a.experts) * a.hidden_size * factor_size;
}

Extra on_gpu(const model::Model& model, const model::Architecture& a, const MicroBatch& batch,
             const Budget& budget) {
  const int tp = budget.mesh.tp;
  const int64_t size = batch.precision == ops::Precision::kBFloat16 ? 2 : 4;
  const int64_t factor_size = batch.precision == ops::Precision::kFloat32 ? 4 : 2;
  const int64_t tokens = batch.tokens;
  const int64_t stream = tokens * a.hidden_size * 4;  // The residual stream, or its gradient.
  const int64_t layer = kept_values(a, {.inputs = true,
                                        .expert_inputs = true,
                                        .dora_outputs = model.lora && model.lora->dora}) *
                        size;

  const ops::Linear& head = model.decoder.head.projection;
  const Tensor& weight = head.weight.values;
  const int64_t at_once =
      ops::Context().logits_at_once * Cuda::chunk_factor_for(budget.gpu->memory);
  const int64_t rows = std::min(tokens, ops::chunk_rows(head, at_once));
  // Unless the logits are bf16, their gradient is rounded in a copy.
  const bool is_plain = size == 2 && a.logit_soft_cap == 0 && tp == 1;
  const int64_t at_head =
      3 * stream + rows * a.vocab_size / tp * (is_plain ? 2 : 6) + head_gradient_bytes(head, tp) +
      (weight.element_size() != factor_size ? weight.numel() * factor_size / tp : 0);

  const bool attends_in_blocks =
      factor_size == 4 || a.attention_soft_cap > 0 || !a.names.sinks.empty();
  const int64_t scores =
      attends_in_blocks ? 5 * 4 * std::min(Cuda::kScoresAtOnce, a.heads * tokens * tokens) : 0;
  const int64_t wide = tokens * widest_mlp(a, a.experts_per_token) * size;
  return {layer, at_head,
          stream + std::max(2 * wide + rounded_weight_bytes(model, a, factor_size), scores) +
              (batch.recomputed_layers == a.layers ? tokens * layer + stream : 0)};
}

}  // namespace

int64_t activation_memory(const model::Model& model, const MicroBatch& batch,
                          const Budget& budget) {
  const int tp = budget.mesh.tp;
  const model::Architecture a = part_of_rank(model.decoder.architecture(), tp);
  const auto [layer, at_head, at_layer] =
      budget.gpu ? on_gpu(model, a, batch, budget) : on_cpu(model, a, batch, budget);
  // A recomputed layer keeps its input.
  const int64_t kept =
      (a.layers - batch.recomputed_layers) * layer + batch.recomputed_layers * a.hidden_size * 4;
  return batch.tokens * kept + std::max(at_head, at_layer);
}

}  // namespace hone::plan
