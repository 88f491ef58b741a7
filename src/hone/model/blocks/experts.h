#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"
#include "hone/ops/routing.h"

namespace hone::model {

// A mixture of gated MLPs. A router sends each token to its best few, and drops none.
class Experts {
 public:
  Experts(const Builder& make, const std::string& prefix);

  void list(const Architecture& architecture, const std::string& prefix, Modules& modules);
  Tensor forward(const LayerPass& pass, const Tensor& x) const;
  static int64_t kept_values(const Architecture& architecture, Keeping keeping);

 private:
  struct Choice {
    ops::Routes routes;
    Tensor gates;  // [tokens, experts per token]
  };

  Choice route(const LayerPass& pass, const Tensor& normed, const ops::RematHints& hints) const;

  ops::Norm norm_;
  Tensor router_;  // [experts, hidden]
  // One for each expert, so that adapters, quantising and sharding treat them like any other layer.
  std::vector<ops::Linear> gate_up_, down_;
};

}  // namespace hone::model
