#include "hone/model/blocks/layer.h"

#include <type_traits>

namespace hone::model {

namespace {

constexpr const char* kLayerScale = "layer_scalar";

// Each calls visit() with the std::type_identity of the layer's block.
template <class Visit>
auto with_mixer(const LayerSpec& layer, const Visit& visit) {
  switch (layer.kind.mixer) {
    case Mixer::kLatentAttention:
      return visit(std::type_identity<LatentAttention>());
    case Mixer::kConvolution:
      return visit(std::type_identity<ShortConvolution>());
    case Mixer::kDeltaNet:
      return visit(std::type_identity<DeltaNet>());
    case Mixer::kAttention:
      break;
  }
  return visit(std::type_identity<Attention>());
}

template <class Visit>
auto with_feed_forward(const LayerSpec& layer, const Visit& visit) {
  return layer.kind.has_experts ? visit(std::type_identity<Experts>())
                                : visit(std::type_identity<Mlp>());
}

ops::Norm stream_norm(const Builder& make, const LayerSpec& layer, const std::string& name) {
  return make.norm(layer.prefix, name, layer.a.hidden_size);
}

}  // namespace

Layer::Layer(const Builder& make, const LayerSpec& layer)
    : mixer_norm_(stream_norm(make, layer, layer.a.names.attention_norm)),
      mixer_(with_mixer(
          layer,
          [&]<class Block>(std::type_identity<Block>) { return AnyMixer(Block(make, layer)); })),
      mixer_out_norm_(stream_norm(make, layer, layer.a.names.attention_out_norm)),
      feed_forward_norm_(stream_norm(make, layer, layer.a.names.mlp_norm)),
      feed_forward_(with_feed_forward(
          layer,
          [&]<class Block>(std::type_identity<Block>) { return FeedForward(Block(make, layer)); })),
      feed_forward_out_norm_(stream_norm(make, layer, layer.a.names.mlp_out_norm)) {
  if (layer.a.layer_input_size > 0) input_gate_.emplace(make, layer);
  if (layer.a.scales_layers) scale_ = make.vector(layer.prefix + kLayerScale, 1, Role::kBuffer, 1);
}

Modules Layer::modules(const LayerSpec& layer) {
  const ModuleNames& names = layer.a.names;
  Modules all = {{layer.prefix + names.attention_norm, &mixer_norm_}};
  const auto list = [&](auto& block) { block.list(layer, all); };
  std::visit(list, mixer_);
  all.push_back({layer.prefix + names.attention_out_norm, &mixer_out_norm_});
  all.push_back({layer.prefix + names.mlp_norm, &feed_forward_norm_});
  std::visit(list, feed_forward_);
  all.push_back({layer.prefix + names.mlp_out_norm, &feed_forward_out_norm_});
  if (input_gate_) list(*input_gate_);
  all.push_back(lone_tensor(layer.prefix + kLayerScale, scale_, Role::kBuffer));
  return all;
}

Tensor Layer::forward(const LayerPass& pass, const Tensor& x) const {
  const auto run = [](const auto& any, const Branch& branch) {
    return std::visit([&](const auto& block) { return block.forward(branch); }, any);
  };
  const bool is_parallel = pass.batch.architecture.is_parallel;
  const bool shares_norm = is_parallel && !feed_forward_norm_.weight.defined();
  const uint64_t site = 2 * pass.index + 1;
  Tensor y = run(mixer_, {pass, x, mixer_norm_, x, mixer_out_norm_, site});
  y = run(feed_forward_, {pass, is_parallel ? x : y, shares_norm ? mixer_norm_ : feed_forward_norm_,
                          y, feed_forward_out_norm_, site + 1, /*is_last=*/!input_gate_});
  if (input_gate_) y = input_gate_->forward(pass, y);
  return scale_.defined() ? y.mul(scale_) : y;
}

int64_t Layer::kept_values(const LayerSpec& layer, Keeping keeping) {
  const Architecture& a = layer.a;
  const auto of_block = [&]<class Block>(std::type_identity<Block>) {
    return Block::kept_values(layer, keeping);
  };
  // Each branch's input, and that of a norm after it.
  int64_t streams = 2;
  if (!a.names.attention_out_norm.empty()) ++streams;
  if (!a.names.mlp_out_norm.empty()) ++streams;
  if (a.layer_input_size > 0) streams += 2;
  return streams * a.hidden_size + 3 * a.layer_input_size + with_mixer(layer, of_block) +
         with_feed_forward(layer, of_block);
}

int64_t Layer::state_values(const LayerSpec& layer) {
  if (layer.kind.mixer == Mixer::kConvolution) return ShortConvolution::state_values(layer.a);
  return layer.kind.mixer == Mixer::kDeltaNet ? DeltaNet::state_values(layer.a) : 0;
}

}  // namespace hone::model
