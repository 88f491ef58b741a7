#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// The dense feed-forward block, gated or plain. In a layer with experts, it is the shared one.
class Mlp {
 public:
  Mlp(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);

 private:
  std::vector<ops::Linear> in_;  // Gate and up, or one for all that there is.
  ops::Linear out_;
};

}  // namespace hone::model
