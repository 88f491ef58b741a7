#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/expert_mlps.h"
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

  const ExpertMlps& mlps() const { return mlps_; }

 private:
  // [tokens, hidden]: the weighted sum over each token's experts.
  Tensor routed(const Branch& branch) const;
  Tensor shared(const Branch& branch) const;

  Router router_;
  ExpertMlps mlps_;
  ops::Norm routed_norm_, routed_out_norm_, shared_out_norm_;
  std::optional<Mlp> shared_;
  std::optional<ops::Linear> shared_gate_;
};

}  // namespace hone::model
