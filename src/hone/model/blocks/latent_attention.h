#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// Attention whose keys and values, and maybe its queries, come from a narrow projection.
class LatentAttention {
 public:
  LatentAttention(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);

 private:
  std::vector<ops::Linear> down_;  // To the queries' latent, if any, and to that of the keys.
  ops::Norm query_norm_, key_norm_;
  ops::Linear queries_;
  ops::Linear keys_;  // Each head's key, without the part that is turned, and its value.
  ops::Linear out_;
};

}  // namespace hone::model
