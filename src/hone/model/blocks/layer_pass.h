#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "hone/model/architecture.h"
#include "hone/model/router_stats.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/kv_cache.h"
#include "hone/ops/linear.h"

namespace hone::model {

struct ForwardOptions {
  Dropout dropout;
  int64_t recomputed_layers = 0;  // This many keep no activations for the backward pass.
  // In generation, the layers add their tokens to it. With `reads_cache`, each token attends to its
  // history there, and not to the batch's segments.
  ops::KvCache* cache = nullptr;
  bool reads_cache = false;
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
  Tensor token_mask;                     // As in ops::Batch.
  std::vector<ops::Rotation> rotations;  // One for each of the architecture's ropes.
  int tp_rank = 0;
  int tp_size = 1;
};

// One layer's turn in that pass. Activations are [tokens, width].
struct LayerPass {
  const BatchPass& batch;
  int64_t index;
  // The layer runs a second time, for the backward pass, and nobody reads its output.
  bool is_recomputed = false;

  enum class Branch { kMixer = 1, kFeedForward };

  // Each of `layers` applied to norm(x).
  Tensors project(const Tensor& x, const ops::Norm& norm,
                  std::span<const ops::Linear> layers) const;
  // residual + norm(projection(x)), with the branch's dropout and scale.
  Tensor add_projected(Branch branch, const Tensor& residual, const Tensor& x,
                       const ops::Linear& projection, const ops::Norm& norm,
                       const ops::RematHints& hints = {}) const;
  // residual + y, likewise.
  Tensor add(Branch branch, const Tensor& residual, const Tensor& y) const;
  // `make`, if this model computes cheap activations again rather than keep them.
  std::function<Tensor()> remaker(std::function<Tensor()> make) const;
};

// Whether the backward pass computes the norms' and the activation's outputs again rather than keep
// them. That saves a third of the memory, and in a wide model takes under 1% of the time.
inline bool remakes_activations(const Architecture& architecture) {
  return architecture.hidden_size >= 512;
}

// What a layer keeps for the backward pass beyond the least.
struct Keeping {
  bool inputs = false;  // Of its products.
  bool dora_outputs = false;
};

}  // namespace hone::model
