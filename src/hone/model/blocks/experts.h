#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/mlp.h"
#include "hone/model/blocks/module.h"
#include "hone/model/blocks/router.h"

namespace hone::model {

// A mixture of gated MLPs. A router sends each token to its best few, and drops none. All tokens
// may also pass through a shared one.
class Experts {
 public:
  Experts(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);

 private:
  // [tokens, hidden]: the weighted sum over each token's experts.
  Tensor routed(const Branch& branch) const;
  Tensor shared(const Branch& branch) const;

  Router router_;
  // One for each expert, so that adapters, quantising and sharding treat them like any other layer.
  std::vector<ops::Linear> gate_up_, down_;
  Tensor gate_up_bias_, down_bias_;  // [experts, outputs], or undefined.
  ops::Norm routed_norm_, routed_out_norm_, shared_out_norm_;
  std::optional<Mlp> shared_;
  std::optional<ops::Linear> shared_gate_;
};

}  // namespace hone::model
