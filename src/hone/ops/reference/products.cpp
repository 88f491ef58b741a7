#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>

#include "hone/base/error.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/reference/int8.h"

// Linear layers and attention.
namespace hone::ops {
namespace {

Tensor rounded_product(const Context& context, const Tensor& left, const Tensor& right) {
  const auto rounded = [&](const Tensor& factor) {
    return factor.to(scalar_type_of(context.precision)).to(at::kFloat);
  };
  return rounded(left).matmul(rounded(right));
}

// [queries, keys]: true where the query sees the key.
Tensor visibility(std::span<const data::Segment> segments, int64_t window) {
  const int64_t tokens = segments.back().end();
  const Tensor visible = at::zeros({tokens, tokens}, at::kBool);
  for (const data::Segment& segment : segments) {
    const Tensor rows = visible.narrow(0, segment.begin, segment.length);
    for (const data::Segment* seen = &segment;; seen = &segments[seen->parent]) {
      rows.narrow(1, seen->begin, seen->length).fill_(true);
      if (seen->parent == data::Segment::kNoParent) break;
    }
  }
  Tensor earlier = visible.tril();
  if (window == 0) return earlier;
  const Tensor place = earlier.sum(1);
  return earlier.logical_and(place.unsqueeze(1).sub(place).lt(window));
}

}  // namespace

Tensors Backend::affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                        const Tensor& residual, const RematHints& /*hints*/) const {
  Tensors outputs;
  for (const Linear& layer : layers) {
    const Tensor weight = layer.weight.out_by_in();
    Tensor out = layer.weight.multiplies_in_int8(context) ? int8_product(context, x, weight)
                                                          : rounded_product(context, x, weight.t());
    if (layer.bias.defined()) out = out.add(layer.bias);
    if (const auto& adapter = layer.adapter) {
      const Tensor input = adapter_input(context, x, *adapter);
      const Tensor narrow = rounded_product(context, input, adapter->a.t()).mul(adapter->scale);
      out = out.add(rounded_product(context, narrow, adapter->b.t()));
    }
    outputs.push_back(residual.defined() ? out.add(residual) : out);
  }
  return outputs;
}

Tensors Backend::normed_linear(const Context& context, const Tensor& x, const Norm& norm,
                               std::span<const Linear> layers, bool remakes) const {
  RematHints hints;
  if (remakes) hints.remake_input = [=] { return ops::norm(context, x, norm); };
  const Tensors both = norm_with_skip(context, x, norm.with_whole_weight());
  Tensors outputs = linear(context, both[0], layers, hints);
  outputs.push_back(both[1]);
  return outputs;
}

Tensor Backend::activated_linear(const Context& context, const Activated& input,
                                 const Linear& layer, const Tensor& residual,
                                 bool output_unread) const {
  const std::function make = [this, input] { return activate(input.kind, input.x, input.up); };
  return linear(context, make(), layer, residual, {input.remakes ? make : nullptr, output_unread});
}

// The shapes depend on the counts, so this waits for the device.
Tensor Backend::grouped_affine(const Context& context, const Tensor& x,
                               std::span<const Linear> layers, const Tensor& counts,
                               const RematHints& /*hints*/) const {
  const Tensor on_host = counts.cpu();
  const at::IntArrayRef sizes(on_host.const_data_ptr<int64_t>(), layers.size());
  const Tensors inputs = x.split_with_sizes(sizes);
  const Tensors noise =
      context.noise.defined() ? context.noise.split_with_sizes(sizes) : Tensors(layers.size());
  Tensors outputs;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (sizes[i] == 0) continue;
    Context own = context;
    own.noise = noise[i];
    outputs.push_back(affine(own, inputs[i], layers.subspan(i, 1), {}, {})[0]);
  }
  return at::cat(outputs);
}

Tensor Backend::attention(const Context& context, const Tensor& query, const Tensor& key,
                          const Tensor& value, const Segments& segments,
                          const AttentionShape& shape) const {
  const auto by_head = [&](const Tensor& x) {  // [heads, tokens, head size]
    const Tensor heads = x.reshape({x.size(0), -1, shape.head_size}).transpose(0, 1);
    return heads.repeat_interleave(query.size(1) / x.size(1), 0);
  };
  const Tensor masked =
      visibility(segments.list, shape.window).slice(0, -query.size(0)).logical_not();
  const Tensor scores =  // [heads, queries, keys]
      rounded_product(context, by_head(query), by_head(key).transpose(1, 2)).mul(shape.scale);
  Tensor weights =
      attention_weights(soft_cap(scores, shape.soft_cap)
                            .masked_fill(upload(masked), -std::numeric_limits<float>::infinity()),
                        shape.sinks);
  if (context.drops(shape.dropout)) {
    // A key's column is its place in its own row of data, so that the mask does not depend on what
    // else is in the batch.
    const int64_t heads = weights.size(0);
    const Tensor keys = attention_dropout_keys(context, heads, shape).view({heads, -1, 1});
    const Tensor places = upload(index_tensor(data::places_in_rows(segments.list)));
    weights = weights.mul(dropout_mask(keys, places, shape.dropout).div(1 - shape.dropout));
  }
  return rounded_product(context, weights, by_head(value)).transpose(0, 1).reshape(query.sizes());
}

}  // namespace hone::ops
