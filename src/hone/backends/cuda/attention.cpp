#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>

#include "hone/backends/cuda/sequences.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {
namespace {

void add_lineage(std::span<const data::Segment> segments, const data::Segment& last,
                 std::vector<int32_t>& tokens) {
  if (last.parent != data::Segment::kNoParent) add_lineage(segments, segments[last.parent], tokens);
  for (int32_t token = last.begin; token < last.end(); ++token) tokens.push_back(token);
}

// [tokens, heads, head size] in 16 bits, with rows that start at a multiple of 16 bytes.
Tensors by_head(ops::Precision precision, const Tensors& inputs, int64_t head_size) {
  Tensors all;
  for (const Tensor& input : inputs) {
    Tensor x = input.to(ops::scalar_type_of(precision));
    if (x.stride(1) != 1 || (x.stride(0) | x.storage_offset()) % 8 != 0)
      x = x.clone(at::MemoryFormat::Contiguous);
    all.push_back(x.unflatten(1, {-1, head_size}));
  }
  return all;
}

// Its causal mask lines the last query up with the last key, and autograd knows its gradient.
Tensor flash(const Tensors& inputs, const Sequences& sequences, const ops::AttentionShape& shape) {
  const auto window = [&](int64_t size) {
    return shape.window > 0 ? std::optional(size) : std::nullopt;
  };
  return std::get<0>(at::_flash_attention_forward(
      inputs[0], inputs[1], inputs[2], sequences.queries.on_device, sequences.keys.on_device,
      sequences.queries.longest, sequences.keys.longest, /*dropout_p=*/0, /*is_causal=*/true,
      /*return_debug_mask=*/false, shape.scale, window(shape.window - 1), window(0)));
}

// cuDNN uses Hopper's own instructions, which ATen's FlashAttention 2 does not. It compiles for
// each shape, so it gets only those that will come again: long rows that were all cut to one size.
bool suits_cudnn(const Sequences& sequences, const ops::AttentionShape& shape) {
  const int64_t length = sequences.keys.longest;
  return !sequences.seen.defined() && sequences.keys.borders.back() == sequences.count() * length &&
         length >= 256 && (sequences.count() > 1 || length % 256 == 0) && shape.head_size <= 128 &&
         (shape.window == 0 || shape.window >= length);
}

Tensor cudnn(const Tensors& inputs, const Sequences& sequences, const ops::AttentionShape& shape) {
  const auto by_row = [&](const Tensor& x) {  // [rows, heads, tokens, head size]
    return x.unflatten(0, {sequences.count(), -1}).transpose(1, 2);
  };
  return std::get<0>(at::_scaled_dot_product_cudnn_attention(
                         by_row(inputs[0]), by_row(inputs[1]), by_row(inputs[2]), std::nullopt,
                         /*compute_log_sumexp=*/true, /*dropout_p=*/0, /*is_causal=*/true,
                         /*return_debug_mask=*/false, shape.scale))
      .transpose(1, 2)
      .flatten(0, 1);
}

}  // namespace

Sequences::Sequences(const ops::Backend& backend, std::span<const data::Segment> segments)
    : Segments(segments) {
  if (segments.empty()) return;
  std::vector<int32_t> tokens;
  const int32_t size = segments.back().end();
  spans.resize(2 * static_cast<size_t>(size));
  for (const data::Segment& segment : segments) {
    if (segment.length == 0) continue;
    add_lineage(segments, segment, tokens);
    const auto end = static_cast<int32_t>(tokens.size());
    for (int32_t query = segment.begin; query < segment.end(); ++query) {
      spans[query] = keys.borders.back();
      spans[size + query] = end - (segment.end() - query);
    }
    for (const auto& [lengths, border] : {std::pair(&queries, segment.end()), {&keys, end}}) {
      lengths->longest = std::max<int64_t>(lengths->longest, border - lengths->borders.back());
      lengths->borders.push_back(border);
    }
  }
  for (Lengths* lengths : {&queries, &keys})
    lengths->on_device = backend.upload(ops::index_tensor(lengths->borders).to(at::kInt));
  if (std::ssize(tokens) > size) seen = backend.upload(ops::index_tensor(tokens));
}

std::shared_ptr<const ops::Segments> Cuda::place(std::span<const data::Segment> segments,
                                                 int64_t /*lanes*/) const {
  return std::make_shared<Sequences>(*this, segments);
}

Tensor Cuda::attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                       const Tensor& value, const ops::Segments& segments,
                       const ops::AttentionShape& shape) const {
  if (query.size(0) < key.size(0))
    return Backend::attention(context, query, key, value, segments, shape);
  const auto& sequences = dynamic_cast<const Sequences&>(segments);
  const auto seen = [&](const Tensor& x) {
    return sequences.seen.defined() ? x.index_select(0, sequences.seen) : x;
  };
  const Tensors inputs = {query, seen(key), seen(value)};
  // With dropout, libtorch would draw another mask than the CPU does.
  const bool suits_libtorch = context.precision != ops::Precision::kFloat32 &&
                              !context.drops(shape.dropout) && shape.soft_cap == 0 &&
                              !shape.sinks.defined() && shape.head_size % 8 == 0 &&
                              shape.head_size <= 256;
  const bool takes_cudnn =
      uses(Kernel::kCudnnAttention) && card_.is_hopper_or_later && suits_cudnn(sequences, shape);
  if (!suits_libtorch || !(takes_cudnn || uses(Kernel::kFlashAttention)))
    return attend_in_blocks(*this, context, inputs, sequences, shape);
  return (takes_cudnn ? cudnn : flash)(by_head(context.precision, inputs, shape.head_size),
                                       sequences, shape)
      .flatten(1)
      .to(context.activation_type());
}

}  // namespace hone::backends::cuda
