#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// LFM2's mixer: a convolution over a few tokens, with a gate on each side.
class ShortConvolution {
 public:
  ShortConvolution(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);
  Tensor forward(const Branch& branch) const;
  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);
  // The numbers in its state for generation.
  static int64_t state_values(const Architecture& architecture);

 private:
  ops::Linear in_;  // Both gates, and then what is convolved.
  Tensor filter_;   // [hidden, 1, taps]
  Tensor bias_;     // [hidden], or undefined
  ops::Linear out_;
};

}  // namespace hone::model
