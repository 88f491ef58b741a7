#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// Gated DeltaNet (Yang et al., 2024): a short convolution, and then the delta rule.
class DeltaNet {
 public:
  DeltaNet(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);
  // The numbers in its state for generation.
  static int64_t state_values(const Architecture& architecture);

 private:
  // What is convolved, the output's gates, the strengths and the time steps.
  Tensors project(const Branch& branch) const;

  std::vector<ops::Linear> in_;
  Tensor filter_;                // [channels, 1, taps]
  Tensor step_bias_, log_rate_;  // [heads of values]
  ops::Norm norm_;               // Of each head.
  ops::Linear out_;
};

}  // namespace hone::model
