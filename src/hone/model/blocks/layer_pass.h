#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "hone/model/architecture.h"
#include "hone/model/blocks/shortcut.h"
#include "hone/model/router_stats.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/kv_cache.h"
#include "hone/ops/linear.h"
#include "hone/ops/recurrence.h"

namespace hone::model {

class ExpertExchange;

struct ForwardOptions {
  Dropout dropout;
  int64_t recomputed_layers = 0;  // This many keep no activations for the backward pass.
  // In generation, the layers add their tokens to it. With `reads_cache`, each token attends to its
  // history there, and not to the batch's segments.
  ops::KvCache* cache = nullptr;
  bool reads_cache = false;
  // In generation, those of the batch's sequences: one, or one for each token. They are replaced.
  std::span<ops::RecurrentState* const> states;
  std::shared_ptr<RouterStats> router_stats;  // If set, the routers add their choices to it.
  // [experts], or undefined: the loss's gradient at each expert's probability, for every token and
  // layer.
  Tensor balance_gradient;
};

// What the layers share in one pass over a batch.
struct BatchPass {
  const Architecture& architecture;
  ops::Context context;
  ForwardOptions options;
  std::shared_ptr<const ops::Segments> segments;
  Tensor token_mask;   // As in ops::Batch.
  Tensor positions;    // [tokens]
  int64_t tokens = 0;  // Without the padding.
  bool is_differentiated = false;
  std::vector<ops::Rotation> rotations;         // One for each of the architecture's ropes.
  std::shared_ptr<const ops::Lineage> lineage;  // For recurrent layers, outside generation.
  int tp_rank = 0;
  ExpertExchange* expert_exchange = nullptr;    // Under ep.
  mutable Shortcut layer_inputs;                // One for each layer.
  mutable std::map<int64_t, Shortcut> keys_of;  // With the values, by the layer that made them.
};

// One layer's turn in that pass. Activations are [tokens, width].
struct LayerPass {
  const BatchPass& batch;
  int64_t index;
  // The layer runs a second time, for the backward pass, and nobody reads its output.
  bool is_recomputed = false;

  const LayerKind& kind() const { return batch.architecture.layer_kinds[index]; }

  // `make`, if this model computes cheap activations again rather than keep them.
  std::function<Tensor()> remaker(std::function<Tensor()> make) const;
};

// A block's place in the residual stream: it reads norm(x), and adds out_norm(its result) to the
// residual. Either norm may be empty. Without a residual, the result is given as it is.
struct Branch {
  const LayerPass& pass;
  Tensor x;
  ops::Norm norm;
  mutable Tensor residual;  // If it is x, project() takes it through the norm's skip.
  ops::Norm out_norm;
  uint64_t site = 0;  // Of its dropout.
  bool is_last = false;

  const ops::Context& context() const { return pass.batch.context; }
  const Architecture& architecture() const { return pass.batch.architecture; }
  // Whether the result's values matter to nobody, since it only starts a backward pass.
  bool is_unread() const { return is_last && pass.is_recomputed && !out_norm.weight.defined(); }

  // Makes norm(x).
  std::function<Tensor()> input() const;
  // Each of `layers` applied to that.
  Tensors project(std::span<const ops::Linear> layers) const;

  Tensor add(const Tensor& result) const;
  // add(projection(y)). `remake` makes y again, or is null.
  Tensor add_projected(const Tensor& y, const ops::Linear& projection,
                       std::function<Tensor()> remake = {}) const;
  // add(projection(activate(y, up)))
  Tensor add_activated(const Tensor& y, const Tensor& up, const ops::Linear& projection) const;
  // Whether add() does no more than that.
  bool only_adds() const;
};

// Whether the backward pass computes the norms' and the activation's outputs again rather than keep
// them. That saves a third of the memory, and in a wide model takes under 1% of the time.
inline bool remakes_activations(const Architecture& architecture) {
  return architecture.hidden_size >= 512;
}

// What a layer keeps for the backward pass beyond the least.
struct Keeping {
  bool inputs = false;  // Of its products.
  bool expert_inputs = false;
  bool dora_outputs = false;
  // Attention and a dense MLP's activation keep their inputs at half the size of other values.
  bool halves_attention = false;
  bool halves_mlp = false;
};

}  // namespace hone::model
