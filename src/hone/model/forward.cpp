#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "hone/model/decoder.h"
#include "hone/model/sharding.h"
#include "hone/ops/autograd.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::model {
namespace {

ops::Rotation angles_of(const ops::Context& context, const ops::Batch& batch,
                        std::span<const float> frequencies, double amplitude = 1,
                        int64_t head_size = 0) {
  return ops::Rotation::at(batch.positions, context.backend->upload(ops::float_tensor(frequencies)),
                           amplitude, head_size);
}

// [tokens, width]: all sines, then all cosines, of waves whose timescales rise from 1 to 10000.
Tensor sinusoids(const ops::Context& context, const ops::Batch& batch, int64_t width) {
  std::vector<float> frequencies(width / 2);
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / std::max<int64_t>(width / 2 - 1, 1));
  const ops::Rotation waves = angles_of(context, batch, frequencies);
  return at::cat({waves.sin, waves.cos}, 1);
}

// [tokens, hidden]
Tensor embed(const Decoder& decoder, const BatchPass& pass, const ops::Batch& batch) {
  const Architecture& a = pass.architecture;
  const ops::Context& context = pass.context;
  const auto with_positions = [&](const Tensor& x) {
    if (a.sinusoidal_positions) return x.add(sinusoids(context, batch, x.size(1)));
    if (!decoder.positions.weight.defined()) return x;
    return x.add(ops::look_up(context, decoder.positions, batch.positions));
  };
  Tensor x = ops::look_up(context, decoder.tokens, batch.tokens, a.padding_id);
  if (a.scales_positions) x = with_positions(x);
  if (a.embedding_scale != 1) {
    // Rounded as in Gemma's own code: in bf16, the square root of 3072 is 55.5.
    const Tensor scale = x.new_full({}, a.embedding_scale);
    x = x.mul(scale.to(ops::scalar_type_of(context.precision)).to(at::kFloat));
  }
  if (!a.scales_positions) x = with_positions(x);
  if (decoder.embedding_norm.weight.defined())
    x = ops::norm(context.with_fp32_results(), x, decoder.embedding_norm);
  if (decoder.layer_inputs) x = decoder.layer_inputs->forward(pass, batch.tokens, x);
  return ops::dropout(context, x, pass.options.dropout.embedding, 0);
}

bool has_shortcuts(const Architecture& a) {
  return a.layer_input_size > 0 || a.layer_kinds.back().keys_from;
}

// A recomputed layer keeps it until the backward pass.
std::shared_ptr<const BatchPass> begin_pass(const Decoder& decoder, const ops::Context& context,
                                            const ops::Batch& batch,
                                            const ForwardOptions& options) {
  const Architecture& a = decoder.architecture();
  BatchPass pass{a, context, options, batch.segments, batch.token_mask, batch.positions};
  const data::Batch& host = batch.host;
  pass.tokens = host.size() - std::ranges::count(host.tokens, data::kPadding);
  pass.is_differentiated = c10::GradMode::is_enabled();
  if (a.convolution_taps > 0 && options.states.empty()) {
    pass.lineage = std::make_shared<const ops::Lineage>(*context.backend, host.segments, host.lanes,
                                                        a.convolution_taps);
  }
  const int64_t length = host.longest > 0 ? host.longest : std::ranges::max(host.positions) + 1;
  for (const Rope& rope : a.ropes) {
    pass.rotations.push_back(
        angles_of(context, batch, rope.frequencies_for(length), rope.amplitude, rope.head_size));
  }
  if (decoder.sharding) {
    pass.tp_rank = decoder.sharding->mesh().tp().rank();
    pass.expert_exchange = decoder.sharding->expert_exchange();
  }
  return std::make_shared<const BatchPass>(std::move(pass));
}

}  // namespace

Tensor Decoder::forward(const ops::Context& context, const ops::Batch& batch,
                        const ForwardOptions& options) const {
  const auto pass = begin_pass(*this, context, batch, options);
  ops::LayerStack stack{
      .count = architecture_.layers,
      .recomputed = options.recomputed_layers,
      .precision = context.precision,
      .has_side_effects = options.cache != nullptr || has_shortcuts(architecture_),
      .forward = [this, pass](
                     int64_t index, const Tensor& x,
                     bool again) { return layers[index].forward({*pass, index, again}, x); },
      .parameters = std::bind_front(&Decoder::tensors_of_layer, this)};
  if (sharding) {
    sharding->before_layer(0);  // The tables arrive with it.
    stack.before = [this](int64_t index) {
      if (index > 0) sharding->before_layer(index);
    };
    stack.after = std::bind_front(&Sharding::after_layer, sharding.get());
  }
  Tensor x = context.backend->run_layers(stack, embed(*this, *pass, batch));  // [tokens, hidden]
  x = ops::norm(context.with_fp32_results(), batch.at_predictions(x), final_norm);
  return architecture_.logit_scale == 1 ? x : x.mul(architecture_.logit_scale);
}

}  // namespace hone::model
