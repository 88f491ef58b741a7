#include "hone/model/blocks/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <numbers>

namespace hone::model {
namespace {

// Of the queries, the keys and the values.
std::vector<int64_t> attention_widths(const Architecture& a) {
  return {a.heads * a.head_size, a.kv_heads * a.head_size, a.kv_heads * a.head_size};
}

// Moves each pair of neighbours to where ops::rotate() looks for it. Queries and keys are moved
// alike, so their products stay.
Tensor neighbours_apart(const Tensor& x, const ops::Rotation& rotation) {
  const int64_t pairs = rotation.cos.size(1);
  const Tensors parts = x.reshape({x.size(0), -1, rotation.head_size})
                            .split_with_sizes({2 * pairs, rotation.head_size - 2 * pairs}, 2);
  const Tensors halves = parts[0].unflatten(2, {pairs, 2}).unbind(3);
  return at::cat({halves[0], halves[1], parts[1]}, 2).flatten(1);
}

// The factors start at 1.
Tensor scaled_by_place(const Tensor& queries, const Tensor& scale) {
  const Tensor factors = at::softplus(scale).div(std::numbers::ln2);
  return queries.mul(factors.repeat({queries.size(1) / scale.numel()}));
}

}  // namespace

Attention::Attention(const Builder& make, const std::string& prefix) {
  const Architecture& a = make.architecture();
  const ModuleNames& names = a.names;
  const std::vector<int64_t> widths = attention_widths(a);
  const bool is_fused = names.attention_in.size() == 1;
  norm_ = make.norm(prefix, names.attention_norm, a.hidden_size);
  for (size_t i = 0; i < names.attention_in.size(); ++i) {
    in_.push_back(make.linear(
        prefix + names.attention_in[i], i == 0 ? Matrix::kQuery : Matrix::kKeyValue, a.hidden_size,
        is_fused ? widths[0] + widths[1] + widths[2] : widths[i], a.attention_bias));
  }
  query_norm_ = make.norm(prefix, names.query_norm, a.head_size);
  key_norm_ = make.norm(prefix, names.key_norm, a.head_size);
  if (!names.query_scale.empty())
    query_scale_ = make.vector(prefix + names.query_scale, a.head_size, Role::kNorm);
  out_ = make.linear(prefix + names.attention_out, Matrix::kAttentionOut, widths[0], a.hidden_size,
                     a.attention_out_bias);
  out_norm_ = make.norm(prefix, names.attention_out_norm, a.hidden_size);
}

void Attention::list(const Architecture& architecture, const std::string& prefix,
                     Modules& modules) {
  const ModuleNames& names = architecture.names;
  const std::vector<int64_t> widths = attention_widths(architecture);
  const Split by_heads{Split::Axis::kHeads};
  modules.push_back({prefix + names.attention_norm, &norm_});
  list_projections(prefix, names.attention_in, in_, widths, modules);
  modules.push_back({prefix + names.query_norm, &query_norm_, by_heads});
  modules.push_back({prefix + names.key_norm, &key_norm_, by_heads});
  modules.push_back({prefix + names.query_scale, &query_scale_, by_heads});
  modules.push_back({prefix + names.attention_out, &out_, {Split::Axis::kInputs, {widths[0]}}});
  modules.push_back({prefix + names.attention_out_norm, &out_norm_});
}

Tensor Attention::forward(const LayerPass& pass, const Tensor& x) const {
  const Tensor attended = attend(pass, pass.project(x, norm_, in_));  // [tokens, heads * head size]
  return pass.add_projected(LayerPass::Branch::kMixer, x, attended, out_, out_norm_);
}

Tensor Attention::attend(const LayerPass& pass, Tensors projected) const {
  const BatchPass& batch = pass.batch;
  const Architecture& a = batch.architecture;
  const LayerKind& kind = a.layer_kinds[pass.index];
  if (projected.size() == 1) {
    std::vector<int64_t> widths = attention_widths(a);
    for (int64_t& width : widths) width /= batch.tp_size;
    projected = projected[0].split_with_sizes(widths, 1);
  }
  const ops::Rotation* rotation = kind.rope ? &batch.rotations[*kind.rope] : nullptr;
  for (Tensor* x = projected.data(); const ops::Norm* norm : {&query_norm_, &key_norm_}) {
    if (norm->weight.defined()) *x = ops::norm(batch.context, *x, *norm);
    if (rotation != nullptr && a.rotates_neighbours) *x = neighbours_apart(*x, *rotation);
    ++x;
  }
  Tensors inputs = rotation != nullptr
                       ? ops::rotate_projections(batch.context, projected, *rotation)
                       : projected;
  projected.clear();
  if (query_scale_.defined()) inputs[0] = scaled_by_place(inputs[0], query_scale_);
  const ops::AttentionShape shape{
      .head_size = a.head_size,
      .scale = a.attention_scale / (a.attention_scale_falls_by_layer ? pass.index + 1 : 1),
      .window = kind.window,
      .soft_cap = a.attention_soft_cap,
      .dropout = batch.options.dropout.attention,
      .site = static_cast<uint64_t>(2 * a.layers + 1 + pass.index),  // After those of the branches.
      .first_head = batch.tp_rank * inputs[0].size(1) / a.head_size};
  if (ops::KvCache* cache = batch.options.cache) {
    cache->store(pass.index, inputs[1], inputs[2]);
    if (batch.options.reads_cache) return cache->attend(pass.index, inputs[0], shape);
  }
  return ops::attention(batch.context, inputs[0], inputs[1], inputs[2], *batch.segments, shape);
}

ops::CacheShape Attention::cache_shape(const Architecture& architecture, int tp) {
  return {architecture.layers, architecture.kv_heads / tp, architecture.head_size};
}

int64_t Attention::kept_values(const Architecture& architecture, Keeping keeping) {
  const Architecture& a = architecture;
  const int64_t queries = a.heads * a.head_size;
  const int64_t keys = a.kv_heads * a.head_size;
  // The norm's input, and attention's inputs and output.
  int64_t values = a.hidden_size + 2 * queries + 2 * keys;
  if (!a.names.query_norm.empty()) values += queries + keys;
  if (!a.names.query_scale.empty()) values += queries;
  if (!a.names.attention_out_norm.empty()) values += a.hidden_size;
  if (keeping.inputs) values += a.hidden_size;
  return values + (keeping.dora_outputs ? queries + 2 * keys + a.hidden_size : 0);
}

}  // namespace hone::model
