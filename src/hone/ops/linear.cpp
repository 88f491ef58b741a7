#include "hone/ops/linear.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

bool has_magnitude(const Linear& layer) { return layer.adapter && layer.adapter->magnitude; }

// Whether the back end's product is all that there is to do.
bool is_affine(const Linear& layer) {
  return !has_magnitude(layer) && (!layer.shard || layer.is_sharded_by(TpShard::Kind::kOutputs));
}

bool is_plain(const Linear& layer) { return !has_magnitude(layer) && !layer.shard; }

Tensor apply_with_magnitude(const Context& context, const Tensor& x, const Linear& layer,
                            const RematHints& hints) {
  Linear adapted{.weight = layer.weight, .adapter = layer.adapter};
  adapted.adapter->dropout = 0;
  adapted.adapter->magnitude.reset();
  const Tensor factors = magnitude_factors(context, layer);
  Tensor out;
  if (context.drops(layer.adapter->dropout)) {
    // As in peft, what the adapter changes sees the dropped input, and the weight the whole one.
    const Tensor dropped = adapter_input(context, x, *layer.adapter);
    out = linear(context, x.sub(dropped), Linear{layer.weight},
                 linear(context, dropped, adapted).mul(factors));
  } else {
    out = linear(context, x, adapted, {}, {hints.remake_input}).mul(factors);
  }
  return layer.bias.defined() ? out.add(layer.bias) : out;
}

Tensor apply_locally(const Context& context, const Tensor& x, const Linear& layer,
                     const RematHints& hints) {
  if (has_magnitude(layer)) return apply_with_magnitude(context, x, layer, hints);
  return context.backend->affine(context, x, {&layer, 1}, {}, {hints.remake_input})[0];
}

Tensor apply_across_tp(const Context& context, const Tensor& x, const Linear& layer,
                       const RematHints& hints) {
  if (layer.is_sharded_by(TpShard::Kind::kVocabulary)) {
    const Tensor input = copy_to_tp(*layer.shard->group, x);
    return gather_from_tp(*layer.shard, apply_locally(context, input, layer, hints));
  }
  if (!layer.is_sharded_by(TpShard::Kind::kInputs)) return apply_locally(context, x, layer, hints);
  Linear unbiased = layer;
  unbiased.bias.reset();
  Tensor out = apply_locally(context, x, unbiased, hints);
  if (!hints.output_unread) out = reduce_from_tp(*layer.shard->group, out);
  return layer.bias.defined() ? out.add(layer.bias) : out;
}

Tensor input_of(const Linear& layer, const Tensor& x) {
  return layer.is_sharded_by(TpShard::Kind::kOutputs) ? copy_to_tp(*layer.shard->group, x) : x;
}

}  // namespace

void Linear::remove_adapter() {
  if (adapter) weight.idle_rank = adapter->a.size(0);
  adapter.reset();
}

Tensors tensors_of(std::span<const Linear> layers) {
  Tensors all;
  for (const Linear& layer : layers) {
    all.insert(all.end(), {layer.weight.values, layer.bias});
    if (layer.adapter) all.insert(all.end(), {layer.adapter->a, layer.adapter->b});
  }
  return all;
}

Tensors linear(const Context& context, const Tensor& x, std::span<const Linear> layers,
               const RematHints& hints) {
  const Tensor input = input_of(layers[0], x);
  if (std::ranges::all_of(layers, is_affine))
    return context.backend->affine(context, input, layers, {}, hints);
  Tensors outputs;
  for (const Linear& layer : layers)
    outputs.push_back(apply_across_tp(context, input, layer, hints));
  return outputs;
}

Tensor linear(const Context& context, const Tensor& x, const Linear& layer, const Tensor& residual,
              const RematHints& hints) {
  require(!residual.defined() || residual.sizes().equals({x.size(0), layer.outputs()}),
          "linear: the residual is not [{}, {}]", x.size(0), layer.outputs());
  const Tensor input = input_of(layer, x);
  if (is_affine(layer))
    return context.backend->affine(context, input, {&layer, 1}, residual, hints)[0];
  const Tensor out = apply_across_tp(context, input, layer, hints);
  return residual.defined() ? out.add(residual) : out;
}

Tensors normed_linear(const Context& context, const Tensor& x, const Norm& norm,
                      std::span<const Linear> layers, bool remakes) {
  require(x.size(1) == norm.weight.numel(), "norm: {} weights for rows of {}", norm.weight.numel(),
          x.size(1));
  const Backend& backend = *context.backend;
  return std::ranges::all_of(layers, is_plain)
             ? backend.normed_linear(context, x, norm, layers, remakes)
             : backend.Backend::normed_linear(context, x, norm, layers, remakes);
}

Tensor activated_linear(const Context& context, const Activated& input, const Linear& layer,
                        const Tensor& residual, bool output_unread) {
  require(!input.up.defined() || input.up.sizes() == input.x.sizes(),
          "activate: the two inputs differ in shape");
  const Backend& backend = *context.backend;
  return is_plain(layer)
             ? backend.activated_linear(context, input, layer, residual, output_unread)
             : backend.Backend::activated_linear(context, input, layer, residual, output_unread);
}

Tensor grouped_linear(const Context& context, const Tensor& x, std::span<const Linear> layers,
                      const Tensor& counts, const RematHints& hints) {
  require(counts.size(-1) == std::ssize(layers), "grouped_linear: {} counts for {} layers",
          counts.size(-1), layers.size());
  return context.backend->grouped_affine(context, x, layers, counts, hints);
}

}  // namespace hone::ops
