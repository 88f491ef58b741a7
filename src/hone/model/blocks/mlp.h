#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// The dense feed-forward block, gated or plain.
class Mlp {
 public:
  Mlp(const Builder& make, const std::string& prefix);

  void list(const Architecture& architecture, const std::string& prefix, Modules& modules);
  Tensor forward(const LayerPass& pass, const Tensor& x) const;
  static int64_t kept_values(const Architecture& architecture, Keeping keeping);

 private:
  ops::Norm norm_;
  std::vector<ops::Linear> in_;  // Gate and up, or one for all that there is.
  ops::Linear out_;
  ops::Norm out_norm_;
};

}  // namespace hone::model
