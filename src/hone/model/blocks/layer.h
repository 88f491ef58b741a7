#pragma once

#include <optional>
#include <variant>

#include "hone/model/blocks/attention.h"
#include "hone/model/blocks/delta_net.h"
#include "hone/model/blocks/experts.h"
#include "hone/model/blocks/latent_attention.h"
#include "hone/model/blocks/layer_inputs.h"
#include "hone/model/blocks/mlp.h"
#include "hone/model/blocks/short_convolution.h"

namespace hone::model {

// A mixer and a feed-forward block, each of which adds to the residual stream.
//
// A block makes its tensors, lists them as modules, runs on a Branch, and says how many numbers of
// each token it keeps for the backward pass.
class Layer {
 public:
  Layer(const Builder& make, const LayerSpec& layer);

  // In the order of the forward pass.
  Modules modules(const LayerSpec& layer);

  // [tokens, hidden] to the same.
  Tensor forward(const LayerPass& pass, const Tensor& x) const;

  // Null in a dense layer.
  const Experts* experts() const { return std::get_if<Experts>(&feed_forward_); }

  static int64_t kept_values(const LayerSpec& layer, Keeping keeping);
  // Of a recurrent mixer, in generation.
  static int64_t state_values(const LayerSpec& layer);

 private:
  using AnyMixer = std::variant<Attention, LatentAttention, ShortConvolution, DeltaNet>;
  using FeedForward = std::variant<Mlp, Experts>;

  ops::Norm mixer_norm_;
  AnyMixer mixer_;
  ops::Norm mixer_out_norm_;
  ops::Norm feed_forward_norm_;
  FeedForward feed_forward_;
  ops::Norm feed_forward_out_norm_;
  std::optional<LayerInputGate> input_gate_;
  Tensor scale_;  // [1], or undefined
};

}  // namespace hone::model
