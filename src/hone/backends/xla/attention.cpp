#include <ATen/ops/arange.h>

#include <cmath>
#include <numeric>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/loops.h"
#include "hone/base/error.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

constexpr int64_t kQueriesInABlock = 256;

// Key k is seen by the queries from k up to its reach, which is the end of its segment's last
// descendant.
struct Reaches final : ops::Segments {
  Reaches(const ops::Backend& backend, std::span<const data::Segment> segments, int64_t count)
      : Segments(segments), lanes(count) {
    if (segments.empty()) return;
    std::vector<int32_t> ends;
    for (const data::Segment& segment : segments) {
      ends.push_back(segment.end());
      for (int32_t above = segment.parent; above != data::Segment::kNoParent;
           above = segments[above].parent) {
        require(std::exchange(ends[above], segment.end()) == segment.begin,
                "on XLA, a segment's descendants must follow it without a gap");
      }
    }
    const int64_t size = segments.back().end() / lanes;
    std::vector<int32_t> by_token;
    for (size_t i = 0; i < segments.size(); ++i)
      by_token.resize(segments[i].end(),
                      static_cast<int32_t>(ends[i] - segments[i].begin / size * size));
    const auto upload = [&](std::span<const int32_t> values) {
      return backend.upload(ops::index_tensor(values).to(at::kInt).view({lanes, size}));
    };
    reach = upload(by_token);
    places = upload(data::places_in_rows(segments));
  }

  int64_t lanes;
  // Each is [lanes, tokens] of int32.
  Tensor reach;   // Within the lane.
  Tensor places;  // Within the row of data.
};

}  // namespace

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
  Tensor weights =
      ops::soft_cap(scores, shape.soft_cap).masked_fill(hidden.unsqueeze(1), -INFINITY).softmax(-1);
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
  const Tensor window =
      upload(ops::index_tensor(
                 std::array{shape.window > 0 ? static_cast<int32_t>(shape.window) : INT32_MAX})
                 .to(at::kInt));
  const Tensor numbers = at::arange(tokens, placed.reach.options());
  Tensors blocked = {query, numbers.repeat({lanes}), placed.places.flatten()};
  if (context.drops(shape.dropout)) {
    const int64_t heads = query.size(1) / shape.head_size;
    blocked.push_back(ops::attention_dropout_keys(context, heads, shape).view({heads, -1}).t());
  }
  const BlockFunction attend = [=, precision = context.precision, reach = placed.reach,
                                places = placed.places](const Tensors& block,
                                                        const Tensors& shared) -> Tensors {
    const auto in_lanes = [&](const Tensor& x) {
      return by_lanes(x.unflatten(0, {lanes, -1}), kAny);
    };
    const Tensor own = in_lanes(block[1]).unsqueeze(2);  // [lanes, queries, 1]
    const Tensor distance = in_lanes(block[2]).unsqueeze(2).sub(places.unsqueeze(1));
    const Tensor hidden =
        own.lt(numbers).logical_or(own.ge(reach.unsqueeze(1))).logical_or(distance.ge(window));
    Tensor kept;
    if (block.size() > 3)
      kept = ops::dropout_mask(in_lanes(block[3]).transpose(1, 2).unsqueeze(3),
                               places.view({lanes, 1, 1, -1}), shape.dropout);
    return {masked_attention(precision,
                             {in_lanes(block[0]), in_lanes(shared[0]), in_lanes(shared[1])}, hidden,
                             kept, shape)
                .flatten(0, 1)};
  };
  if (tokens <= kQueriesInABlock) return attend(blocked, {key, value})[0];
  for (Tensor& rows : blocked)
    rows = to_blocks(rows, lanes, tokens / std::gcd(tokens, kQueriesInABlock));
  return from_blocks(map_blocks(attend, blocked, {key, value}, {})[0], lanes);
}

}  // namespace hone::backends::xla
