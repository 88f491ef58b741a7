#include "hone/backends/xla/attention.h"

#include <ATen/ops/arange.h>

#include <bit>
#include <cmath>

#include "hone/backends/xla/backend.h"
#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

// Larger blocks keep a TPU's matrix units busier, and smaller ones skip more of what is hidden.
int64_t block_for(int64_t tokens) {
  constexpr int64_t kLeast = 128;
  constexpr int64_t kMost = 512;
  if (tokens <= 2 * kLeast) return tokens;
  return std::clamp<int64_t>(std::bit_floor<uint64_t>(tokens) / 8, kLeast, kMost);
}

Tensor int32_tensor(std::span<const int32_t> values) {
  return ops::index_tensor(values).to(at::kInt);
}

}  // namespace

Reaches::Reaches(const ops::Backend& backend, std::span<const data::Segment> segments,
                 int64_t count)
    : Segments(segments), lanes(count) {
  if (segments.empty()) return;
  std::vector<int32_t> ends;
  std::vector<int32_t> roots;  // Where each segment's row begins.
  for (const data::Segment& segment : segments) {
    ends.push_back(segment.end());
    roots.push_back(segment.parent == data::Segment::kNoParent ? segment.begin
                                                               : roots[segment.parent]);
    for (int32_t above = segment.parent; above != data::Segment::kNoParent;
         above = segments[above].parent) {
      require(std::exchange(ends[above], segment.end()) == segment.begin,
              "on XLA, a segment's descendants must follow it without a gap");
    }
  }
  const auto size = static_cast<int32_t>(segments.back().end() / lanes);
  block = block_for(size);
  const std::vector<int32_t> place_of = data::places_in_rows(segments);
  std::vector<int32_t> reach_of;
  std::vector<int32_t> least_start(ceil_div(size, block), size);
  std::vector<int32_t> least_anchor = least_start;
  for (size_t i = 0; i < segments.size(); ++i) {
    const int32_t lane_start = segments[i].begin / size * size;
    reach_of.resize(segments[i].end(), ends[i] - lane_start);
    for (int32_t token = segments[i].begin; token < segments[i].end(); ++token) {
      const int64_t its = (token - lane_start) / block;
      least_start[its] = std::min(least_start[its], roots[i] - lane_start);
      least_anchor[its] = std::min(least_anchor[its], roots[i] - lane_start + place_of[token]);
    }
  }
  reach = backend.upload_by_lane(int32_tensor(reach_of).view({lanes, size}));
  places = backend.upload_by_lane(int32_tensor(place_of).view({lanes, size}));
  row_starts = backend.upload(int32_tensor(least_start));
  anchors = backend.upload(int32_tensor(least_anchor));
}

Tensor is_hidden(const Positions& query, const Positions& key, const Tensor& reach,
                 const Tensor& window) {
  return query.number.lt(key.number)
      .logical_or(query.number.ge(reach))
      .logical_or(query.place.sub(key.place).ge(window));
}

Tensor masked_attention(ops::Precision precision, const Tensors& inputs, const Tensor& hidden,
                        const Tensor& kept, const ops::AttentionShape& shape) {
  const int64_t queries = inputs[0].size(1);
  const int64_t groups = inputs[1].size(2) / shape.head_size;
  const auto by_head = [&](const Tensor& x) {
    return x.unflatten(2, {-1, shape.head_size}).transpose(1, 2);
  };
  // The queries of the heads that share a key head are one matrix.
  const auto by_group = [&](const Tensor& x) { return x.unflatten(1, {groups, -1}).flatten(2, 3); };
  const auto apart = [&](const Tensor& x) { return x.unflatten(2, {-1, queries}).flatten(1, 2); };
  const Tensor scores =  // [batch, heads, queries, keys]
      apart(product(precision, by_group(by_head(inputs[0])), by_head(inputs[1]).transpose(2, 3)))
          .mul(shape.scale);
  Tensor weights = ops::attention_weights(
      ops::soft_cap(scores, shape.soft_cap).masked_fill(hidden.unsqueeze(1), -INFINITY),
      shape.sinks);
  if (kept.defined()) weights = weights.mul(kept).div(1 - shape.dropout);
  return apart(product(precision, by_group(weights), by_head(inputs[2])))
      .transpose(1, 2)
      .flatten(2);
}

std::shared_ptr<const ops::Segments> Xla::place(std::span<const data::Segment> segments,
                                                int64_t lanes) const {
  return std::make_shared<Reaches>(*this, segments, lanes);
}

Tensor Xla::attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                      const Tensor& value, const ops::Segments& segments,
                      const ops::AttentionShape& shape) const {
  const auto& placed = dynamic_cast<const Reaches&>(segments);
  const int64_t lanes = placed.lanes;
  const int64_t tokens = key.size(0) / lanes;
  // A tensor, so that layers with and without a window are one loop.
  const Tensor window = upload(
      int32_tensor(std::array{shape.window > 0 ? static_cast<int32_t>(shape.window) : INT32_MAX}));
  Tensor noise;  // [tokens, heads]
  if (context.drops(shape.dropout)) {
    const int64_t heads = query.size(1) / shape.head_size;
    noise = ops::attention_dropout_keys(context, heads, shape).view({heads, -1}).t();
  }
  if (tokens > placed.block)
    return flash_attention(context.precision, {query, key, value}, placed, window, noise, shape);

  const auto in_lanes = [&](const Tensor& x) {
    return by_lanes(x.unflatten(0, {lanes, -1}), kAny);
  };
  const Tensor numbers = at::arange(tokens, placed.reach.options());
  const Tensor hidden =
      is_hidden({numbers.unsqueeze(1), placed.places.unsqueeze(2)},
                {numbers, placed.places.unsqueeze(1)}, placed.reach.unsqueeze(1), window);
  Tensor kept;
  if (noise.defined()) {
    kept = ops::dropout_mask(in_lanes(noise).transpose(1, 2).unsqueeze(3),
                             placed.places.view({lanes, 1, 1, -1}), shape.dropout);
  }
  return masked_attention(context.precision, {in_lanes(query), in_lanes(key), in_lanes(value)},
                          hidden, kept, shape)
      .flatten(0, 1);
}

}  // namespace hone::backends::xla
