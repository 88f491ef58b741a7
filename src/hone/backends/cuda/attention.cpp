#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/backend.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {
namespace {

// The lengths of sequences that lie end to end.
struct Lengths {
  Lengths() = default;
  Lengths(const ops::Backend& backend, std::vector<int64_t> lengths) : each(std::move(lengths)) {
    std::vector<int32_t> sums = {0};
    for (const int64_t length : each) sums.push_back(static_cast<int32_t>(sums.back() + length));
    borders = backend.upload(ops::index_tensor(sums).to(at::kInt));
  }

  std::vector<int64_t> each;
  Tensor borders;  // [sequences + 1] of int32
};

// Each sequence's queries are its last tokens.
struct Sequences {
  Lengths queries;
  Lengths keys;
};

void add_lineage(std::span<const data::Segment> segments, const data::Segment& last,
                 std::vector<int32_t>& tokens) {
  if (last.parent != data::Segment::kNoParent) add_lineage(segments, segments[last.parent], tokens);
  for (int32_t token = last.begin; token < last.end(); ++token) tokens.push_back(token);
}

// A segment becomes a sequence whose keys start with a copy of its ancestors'.
struct SegmentsAsSequences final : ops::Segments {
  SegmentsAsSequences(const ops::Backend& backend, std::span<const data::Segment> segments)
      : Segments(segments) {
    if (segments.empty()) return;
    std::vector<int64_t> queries;
    std::vector<int64_t> keys;
    std::vector<int32_t> tokens;
    for (const data::Segment& segment : segments) {
      if (segment.length == 0) continue;
      const int64_t before = std::ssize(tokens);
      add_lineage(segments, segment, tokens);
      queries.push_back(segment.length);
      keys.push_back(std::ssize(tokens) - before);
    }
    sequences = {{backend, queries}, {backend, keys}};
    if (std::ssize(tokens) > segments.back().end())
      seen = backend.upload(ops::index_tensor(tokens));
  }

  Sequences sequences;
  Tensor seen;  // [keys of all sequences] of int64, or undefined if no segment has a parent.
};

Tensor flash(ops::Precision precision, const Tensors& inputs, const Sequences& sequences,
             const ops::AttentionShape& shape) {
  const auto by_head = [&](const Tensor& x) {
    return x.to(ops::scalar_type_of(precision)).contiguous().view({x.size(0), -1, shape.head_size});
  };
  const auto window = [&](int64_t size) {
    return shape.window > 0 ? std::optional(size) : std::nullopt;
  };
  const auto& [queries, keys] = sequences;
  // Its causal mask lines the last query up with the last key, and autograd knows its gradient.
  const auto results = at::_flash_attention_forward(
      by_head(inputs[0]), by_head(inputs[1]), by_head(inputs[2]), queries.borders, keys.borders,
      std::ranges::max(queries.each), std::ranges::max(keys.each), /*dropout_p=*/0,
      /*is_causal=*/true, /*return_debug_mask=*/false, shape.scale, window(shape.window - 1),
      window(0));
  return std::get<0>(results).flatten(1).to(at::kFloat);
}

Tensor attend_plainly(const ops::Context& context, const Tensors& inputs,
                      const ops::AttentionShape& shape) {
  const data::Segment all{0, static_cast<int32_t>(inputs[1].size(0))};
  return context.backend->Backend::attention(context, inputs[0], inputs[1], inputs[2],
                                             ops::Segments({&all, 1}), shape);
}

// Flash attention would draw another mask than the CPU does. The reference draws the same, and is
// recomputed so that the weights of only one sequence exist at a time.
Tensor attend_with_dropout(const ops::Context& context, const Tensors& inputs,
                           const ops::AttentionShape& shape) {
  const int64_t queries = inputs[0].size(0);
  const int64_t keys = inputs[1].size(0);
  const std::vector<int64_t> sizes = {inputs[0].numel(), inputs[1].numel(), inputs[2].numel()};
  const auto attend = [=](const Tensor& joined) {
    const Tensors parts = joined.split_with_sizes(sizes);
    return attend_plainly(
        context,
        {parts[0].view({queries, -1}), parts[1].view({keys, -1}), parts[2].view({keys, -1})},
        shape);
  };
  return ops::recompute(
      attend, at::cat({inputs[0].flatten(), inputs[1].flatten(), inputs[2].flatten()}), {});
}

// By libtorch's variable-length flash attention where that can: in 16 bits, without a soft cap or
// dropout, for heads of up to 256 in steps of 8. Otherwise by the reference, a sequence at a time.
Tensor attend_to_sequences(const Cuda& backend, const ops::Context& context, const Tensors& inputs,
                           const Sequences& sequences, const ops::AttentionShape& shape) {
  const bool drops = context.drops(shape.dropout);
  if (backend.uses(Kernel::kAttention) && context.precision != ops::Precision::kFloat32 && !drops &&
      shape.soft_cap == 0 && shape.head_size % 8 == 0 && shape.head_size <= 256) {
    return flash(context.precision, inputs, sequences, shape);
  }
  Tensors outputs = inputs[0].split_with_sizes(sequences.queries.each);
  const Tensors keys = inputs[1].split_with_sizes(sequences.keys.each);
  const Tensors values = inputs[2].split_with_sizes(sequences.keys.each);
  const Tensors noise = drops ? context.noise.split_with_sizes(sequences.queries.each) : Tensors();
  ops::Context own = context;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (drops) own.noise = noise[i];
    outputs[i] = (drops ? attend_with_dropout : attend_plainly)(
        own, {outputs[i], keys[i], values[i]}, shape);
  }
  return at::cat(outputs);
}

class FlashCache final : public ops::TableCache {
 public:
  FlashCache(const Cuda& backend, const ops::Context& context, const ops::CacheShape& shape)
      : TableCache(backend, shape, ops::scalar_type_of(context.precision)),
        cuda_(backend),
        context_{context.precision, &backend} {}

  void begin_pass(std::span<const ops::History> histories, bool only_stores) override {
    TableCache::begin_pass(histories, only_stores);
    if (only_stores) return;
    std::vector<int64_t> lengths;
    for (const ops::History& history : histories) lengths.push_back(history.length);
    sequences_ = {{cuda_, std::vector<int64_t>(lengths.size(), 1)}, {cuda_, lengths}};
  }

  Tensor attend(int64_t layer, const Tensor& query,
                const ops::AttentionShape& shape) const override {
    const Tensor seen = gathered(layer);
    return attend_to_sequences(cuda_, context_, {query, seen[0], seen[1]}, sequences_, shape);
  }

 private:
  const Cuda& cuda_;
  ops::Context context_;
  Sequences sequences_;
};

}  // namespace

std::shared_ptr<const ops::Segments> Cuda::place(std::span<const data::Segment> segments,
                                                 int64_t /*lanes*/) const {
  return std::make_shared<SegmentsAsSequences>(*this, segments);
}

Tensor Cuda::attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                       const Tensor& value, const ops::Segments& segments,
                       const ops::AttentionShape& shape) const {
  if (query.size(0) < key.size(0))
    return Backend::attention(context, query, key, value, segments, shape);
  const auto& placed = dynamic_cast<const SegmentsAsSequences&>(segments);
  const auto seen = [&](const Tensor& x) {
    return placed.seen.defined() ? x.index_select(0, placed.seen) : x;
  };
  return attend_to_sequences(*this, context, {query, seen(key), seen(value)}, placed.sequences,
                             shape);
}

std::unique_ptr<ops::KvCache> Cuda::make_cache(const ops::Context& context,
                                               const ops::CacheShape& shape) const {
  return std::make_unique<FlashCache>(*this, context, shape);
}

}  // namespace hone::backends::cuda
