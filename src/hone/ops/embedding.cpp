#include "hone/ops/embedding.h"

#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

Tensor stored_rows(const Context& context, const Embedding& table, const Tensor& ids) {
  if (!table.shard) return context.backend->embed(table.weight, ids);
  const Tensor places = ids.sub(table.shard->first);
  const Tensor nearest = places.clamp(0, table.weight.size(0) - 1);
  const Tensor rows = context.backend->embed(table.weight, nearest);
  return reduce_from_tp(*table.shard->group, rows.mul(nearest.eq(places).unsqueeze(1)));
}

Tensor with_trained_rows(const Tensor& x, const TrainedRows& rows, const Tensor& ids) {
  const Tensor is_its = ids.unsqueeze(1).eq(rows.ids);  // [ids, count]
  return rows.values.index_select(0, is_its.to(at::kByte).argmax(1))
      .where(is_its.any(1, /*keepdim=*/true), x);
}

}  // namespace

Tensor look_up(const Context& context, const Embedding& table, const Tensor& ids,
               int64_t padding_id) {
  const auto spare_padding = [&](const Tensor& x) {
    if (!x.requires_grad() || padding_id < 0) return x;
    return x.where(ids.ne(padding_id).unsqueeze(1), x.detach());
  };
  Tensor x = spare_padding(stored_rows(context, table, ids));
  if (table.adapter) {
    const auto& [a, b, scale] = *table.adapter;
    const Tensor narrow = spare_padding(a.t().index_select(0, ids)).mul(scale);  // [ids, rank]
    x = linear(context, narrow.contiguous(), Linear{{b}}, x);
  }
  return table.rows ? with_trained_rows(x, *table.rows, ids) : x;
}

Tensor merged_weight(const Embedding& table) {
  const at::NoGradGuard no_graph;
  Tensor matrix = table.weight.to(at::kFloat, false, /*copy=*/true);
  if (const auto& adapter = table.adapter)
    matrix.addmm_(adapter->a.t(), adapter->b.t(), 1, adapter->scale);
  if (table.rows) matrix.index_copy_(0, table.rows->ids, table.rows->values);
  return matrix;
}

}  // namespace hone::ops
