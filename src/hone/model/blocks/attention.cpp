#include "hone/model/blocks/attention.h"

#include <ATen/ops/softplus.h>

#include <algorithm>
#include <numbers>
#include <numeric>

#include "hone/model/blocks/heads.h"

namespace hone::model {

namespace {

// Of the queries with their gates, the keys and the values, as far as the layer projects them.
std::vector<int64_t> attention_widths(const Architecture& a, const LayerKind& kind) {
  std::vector<int64_t> widths = {a.heads * kind.head_size * (a.gates_attention ? 2 : 1)};
  if (!kind.keys_from) widths.resize(kind.values_are_keys ? 2 : 3, kind.kv_heads * kind.head_size);
  return widths;
}

// The factors start at 1.
Tensor scaled_by_place(const Tensor& queries, const Tensor& scale) {
  const Tensor factors = at::softplus(scale).div(std::numbers::ln2);
  return queries.mul(factors.repeat({queries.size(1) / scale.numel()}));
}

Tensor scaled_by_position(const Tensor& queries, const Tensor& positions, const Rope& rope) {
  const Tensor laps = positions.div(rope.trained_positions, "trunc").to(at::kFloat);
  return queries.mul(laps.add(1).log().mul(rope.query_growth).add(1).unsqueeze(1));
}

Tensors split_fused(const Tensor& fused, const Architecture& a, const LayerKind& kind) {
  const int64_t sharers = a.heads / kind.kv_heads;
  const int64_t groups = fused.size(1) / ((sharers + 2) * kind.head_size);  // On this rank.
  const int64_t keys = kind.head_size * (a.interleaves_heads ? 1 : groups);
  const std::vector<int64_t> widths = {sharers * keys, keys, keys};
  return a.interleaves_heads ? split_interleaved(fused, widths) : fused.split_with_sizes(widths, 1);
}

bool lends_keys(const LayerPass& pass) {
  return std::ranges::any_of(pass.batch.architecture.layer_kinds,
                             [&](const LayerKind& kind) { return kind.keys_from == pass.index; });
}

}  // namespace

Attention::Attention(const Builder& make, const LayerSpec& layer) {
  const auto& [a, kind, prefix] = layer;
  const ModuleNames& names = a.names;
  std::vector<int64_t> widths = attention_widths(a, kind);
  if (names.attention_in.size() == 1) widths = {std::reduce(widths.begin(), widths.end())};
  for (size_t i = 0; i < widths.size(); ++i) {
    in_.push_back(make.linear(prefix + names.attention_in[i],
                              i == 0 ? Matrix::kQuery : Matrix::kKeyValue, a.hidden_size, widths[i],
                              a.attention_bias));
  }
  const auto norm = [&](const std::string& name, int64_t heads) {
    return make.norm(prefix, name, kind.head_size * (a.norms_span_heads ? heads : 1));
  };
  query_norm_ = norm(names.query_norm, a.heads);
  if (!kind.keys_from) key_norm_ = norm(names.key_norm, kind.kv_heads);
  if (!names.query_scale.empty())
    query_scale_ = make.vector(prefix + names.query_scale, kind.head_size, Role::kNorm);
  if (!names.sinks.empty())
    sinks_ = make.floats({prefix + names.sinks, {a.heads}, Role::kBias, a.init_deviation});
  out_ = make.linear(prefix + names.attention_out, Matrix::kAttentionOut, a.heads * kind.head_size,
                     a.hidden_size, a.attention_out_bias);
}

void Attention::list(const LayerSpec& layer, Modules& modules) {
  const auto& [a, kind, prefix] = layer;
  const ModuleNames& names = a.names;
  const size_t first = modules.size();
  const Split by_heads{Split::Axis::kHeads};
  list_projections(prefix, names.attention_in, in_,
                   a.interleaves_heads ? std::vector{(a.heads + 2 * kind.kv_heads) * kind.head_size}
                                       : attention_widths(a, kind),
                   modules);
  modules.push_back({prefix + names.query_norm, &query_norm_, by_heads});
  modules.push_back({prefix + names.key_norm, &key_norm_, by_heads});
  modules.push_back(lone_tensor(prefix + names.query_scale, query_scale_, Role::kNorm, by_heads));
  modules.push_back(
      lone_tensor(prefix + names.sinks, sinks_, Role::kBias, {Split::Axis::kOutputs, {a.heads}}));
  modules.push_back(
      {prefix + names.attention_out, &out_, {Split::Axis::kInputs, {a.heads * kind.head_size}}});
  if (!a.norms_span_heads) return;
  for (Module& module : std::span(modules).subspan(first)) module.split = {};
}

Tensor Attention::forward(const Branch& branch) const {
  const LayerPass& pass = branch.pass;
  const BatchPass& batch = pass.batch;
  Tensor gates;
  Tensors inputs = prepare(pass, project(branch, gates));
  const int64_t heads = inputs[0].size(1) / pass.kind().head_size;
  Tensors lent;
  if (const auto lender = pass.kind().keys_from) {
    const Tensors& borrowed = batch.keys_of.at(*lender).values();
    inputs.insert(inputs.end(), borrowed.begin(), borrowed.end());
  } else if (lends_keys(pass)) {
    lent = {inputs[1], inputs[2]};
    if (!pass.is_recomputed) batch.keys_of[pass.index].set(lent, batch.is_differentiated);
  }
  // [tokens, heads * head size]
  Tensor out = attend(pass, std::move(inputs), out_.shard ? batch.tp_rank * heads : 0, sinks_);
  if (!lent.empty()) out = batch.keys_of.at(pass.index).join(out, std::move(lent));
  return branch.add_projected(gates.defined() ? out.mul(gates.sigmoid()) : out, out_);
}

Tensors Attention::project(const Branch& branch, Tensor& gates) const {
  const Architecture& a = branch.architecture();
  const LayerKind& kind = branch.pass.kind();
  Tensors projected = branch.project(in_);
  if (a.names.attention_in.size() == 1) return split_fused(projected[0], a, kind);
  if (projected.size() == 2) projected.push_back(projected[1]);
  if (!a.gates_attention) return projected;
  const Tensors halves = split_interleaved(projected[0], {kind.head_size, kind.head_size});
  projected[0] = halves[0];
  gates = halves[1];
  return projected;
}

Tensors Attention::prepare(const LayerPass& pass, Tensors projected) const {
  const BatchPass& batch = pass.batch;
  const Architecture& a = batch.architecture;
  const LayerKind& kind = pass.kind();
  const ops::Rotation* rotation = kind.rope ? &batch.rotations[*kind.rope] : nullptr;
  const bool is_one_op = rotation != nullptr && key_norm_.weight.defined() &&
                         query_norm_.weight.defined() && !a.rotates_neighbours;
  for (size_t i = 0; !is_one_op && i < std::min<size_t>(projected.size(), 2); ++i) {
    Tensor& x = projected[i];
    const ops::Norm& norm = i == 0 ? query_norm_ : key_norm_;
    if (norm.weight.defined()) x = ops::norm(batch.context, x, norm);
    if (rotation != nullptr && a.rotates_neighbours) x = neighbours_apart(x, *rotation);
  }
  if (a.norms_values && !kind.keys_from) {
    const Tensor ones = projected[2].new_ones({kind.head_size}, at::kFloat);
    projected[2] = ops::norm(batch.context, projected[2], {a.norm, a.norm_eps, ones});
  }
  if (rotation != nullptr) {
    if (is_one_op) {
      projected =
          ops::norm_and_rotate(batch.context, projected, {query_norm_, key_norm_}, *rotation);
    } else {
      projected = kind.keys_from ? Tensors{ops::rotate(batch.context, projected[0], *rotation)}
                                 : ops::rotate_projections(batch.context, projected, *rotation);
    }
    if (const Rope& rope = a.ropes[*kind.rope]; rope.query_growth > 0)
      projected[0] = scaled_by_position(projected[0], batch.positions, rope);
  }
  if (query_scale_.defined()) projected[0] = scaled_by_place(projected[0], query_scale_);
  return projected;
}

int64_t Attention::kept_values(const LayerSpec& layer, Keeping keeping) {
  const auto& [a, kind, prefix] = layer;
  const int64_t queries = a.heads * kind.head_size;
  const int64_t keys = kind.keys_from ? 0 : kind.kv_heads * kind.head_size;
  // Attention's inputs and output.
  int64_t values = (queries + 2 * keys) / (keeping.halves_attention ? 2 : 1) + queries;
  if (!a.names.query_norm.empty()) values += queries + keys;
  if (!a.names.query_scale.empty()) values += queries;
  if (a.norms_values) values += keys;
  if (a.gates_attention) values += 2 * queries;
  if (keeping.inputs) values += a.hidden_size;
  return values + (keeping.dora_outputs ? queries + 2 * keys + a.hidden_size : 0);
}

}  // namespace hone::model
