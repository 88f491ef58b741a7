#include "hone/model/blocks/heads.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <c10/util/accumulate.h>

#include <bit>
#include <cmath>

#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::model {

namespace {

// ALiBi (Press et al., 2021) adds slope * position to a key's scores. That is a product too, so it
// goes into more columns of each head, and every kind of attention has it. A position is two digits
// and a slope is three terms, so that bf16 holds each exactly.
constexpr int64_t kAlibiColumns = 8;
constexpr int64_t kDigit = 256;

double alibi_slope(int64_t head, int64_t heads) {
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(heads));
  return std::exp2(-8 * (head < power ? head + 1. : head - power + 0.5) / power);
}

// [heads, kAlibiColumns]
Tensor alibi_factors(const Architecture& a, int64_t first_head, int64_t heads, double scale) {
  std::vector<float> factors;
  for (int64_t head = first_head; head < first_head + heads; ++head) {
    auto rest = static_cast<float>(alibi_slope(head, a.heads) / scale);
    for (int term = 0; term < 3; ++term) {
      const float rounded = c10::BFloat16(rest);
      factors.insert(factors.end(), {rounded * kDigit, rounded});
      rest -= rounded;
    }
    factors.insert(factors.end(), {0, 0});
  }
  return ops::float_tensor(factors).view({heads, kAlibiColumns});
}

void add_alibi(const LayerPass& pass, const ops::AttentionShape& shape, Tensors& inputs) {
  const BatchPass& batch = pass.batch;
  const int64_t size = pass.kind().head_size;
  const auto with_columns = [&](const Tensor& x, const Tensor& columns) {
    const Tensor heads = x.unflatten(1, {-1, size});
    const Tensor more = columns.to(x.scalar_type()).expand({x.size(0), heads.size(1), -1});
    return at::cat({heads, more}, 2).flatten(1);
  };
  const Tensor high = batch.positions.div(kDigit, "trunc");
  const Tensor digits = at::stack({high, batch.positions.sub(high, kDigit)}, 1);
  const Tensor factors =
      alibi_factors(batch.architecture, shape.first_head, inputs[0].size(1) / size, shape.scale);
  inputs = {with_columns(inputs[0], batch.context.backend->upload(factors).unsqueeze(0)),
            with_columns(inputs[1], at::cat(Tensors(kAlibiColumns / 2, digits), 1).unsqueeze(1)),
            resize_heads(inputs[2], size, shape.head_size)};
}

}  // namespace

Tensor neighbours_apart(const Tensor& x, const ops::Rotation& rotation) {
  const int64_t pairs = rotation.cos.size(1);
  const Tensors parts = x.reshape({x.size(0), -1, rotation.head_size})
                            .split_with_sizes({2 * pairs, rotation.head_size - 2 * pairs}, 2);
  const Tensors halves = parts[0].unflatten(2, {pairs, 2}).unbind(3);
  return at::cat({halves[0], halves[1], parts[1]}, 2).flatten(1);
}

Tensors split_interleaved(const Tensor& x, at::IntArrayRef widths) {
  Tensors parts = x.unflatten(1, {-1, c10::sum_integers(widths)}).split_with_sizes(widths, 2);
  for (Tensor& part : parts) part = part.flatten(1);
  return parts;
}

Tensor resize_heads(const Tensor& x, int64_t size, int64_t new_size) {
  if (new_size == size) return x;
  const Tensor heads = x.unflatten(1, {-1, size});
  return (new_size < size ? heads.narrow(2, 0, new_size)
                          : at::constant_pad_nd(heads, {0, new_size - size}))
      .flatten(1);
}

int64_t attended_size(const Architecture& architecture, const LayerKind& kind) {
  return kind.head_size + (architecture.has_alibi ? kAlibiColumns : 0);
}

Tensor attend(const LayerPass& pass, Tensors inputs, int64_t first_head, const Tensor& sinks) {
  const BatchPass& batch = pass.batch;
  const Architecture& a = batch.architecture;
  const LayerKind& kind = pass.kind();
  const ops::AttentionShape shape{
      .head_size = attended_size(a, kind),
      .scale = a.attention_scale / (a.attention_scale_falls_by_layer ? pass.index + 1 : 1),
      .window = kind.window,
      .soft_cap = a.attention_soft_cap,
      .dropout = batch.options.dropout.attention,
      .site = static_cast<uint64_t>(2 * a.layers + 1 + pass.index),  // After those of the branches.
      .first_head = first_head,
      .sinks = sinks};
  if (a.has_alibi) add_alibi(pass, shape, inputs);
  ops::KvCache* cache = batch.options.cache;
  if (cache != nullptr && !kind.keys_from) cache->store(pass.index, inputs[1], inputs[2]);
  const Tensor out =
      batch.options.reads_cache
          ? cache->attend(kind.keys_from.value_or(pass.index), inputs[0], shape)
          : ops::attention(batch.context, inputs[0], inputs[1], inputs[2], *batch.segments, shape);
  return resize_heads(out, shape.head_size, kind.head_size);
}

}  // namespace hone::model
