#include "hone/model/token_rows.h"

#include <algorithm>

#include "hone/model/adaptation.h"
#include "hone/ops/host_tensors.h"

namespace hone::model {

namespace {

Tensor mean_row(const Tensor& table, int64_t rows) {
  Tensor sum = table.new_zeros({table.size(1)}, at::kDouble);
  for (const Tensor& part : table.slice(0, 0, rows).split(1024)) sum += part.to(at::kDouble).sum(0);
  return sum.div(rows).to(at::kFloat);
}

ops::TrainedRows starting_rows(const Tensor& table, std::span<const int32_t> ids,
                               int64_t first_new) {
  const Tensor index = ops::index_tensor(ids);
  if (table.is_meta()) return {index, table.new_empty({index.size(0), table.size(1)}, at::kFloat)};
  const Tensor own = table.index_select(0, index).to(at::kFloat);
  return {index, own.where(index.lt(first_new).unsqueeze(1), mean_row(table, first_new))};
}

}  // namespace

void prepare_rows(Decoder& decoder, std::span<const int32_t> ids, int64_t first_new, bool apart) {
  first_new = std::min(first_new, decoder.architecture().vocab_size);
  decoder.resize_vocabulary(
      std::max<int64_t>(std::ranges::max(ids) + 1, decoder.architecture().vocab_size));
  const auto prepare = [&](const std::string& name,
                           const Tensor& table) -> std::optional<ops::TrainedRows> {
    ops::TrainedRows rows = starting_rows(table, ids, first_new);
    if (apart && !is_copy(decoder, name + ".weight")) return rows;
    if (!table.is_meta()) table.set_data(table.to(at::kFloat).index_copy(0, rows.ids, rows.values));
    return std::nullopt;
  };
  const ModuleNames& names = decoder.architecture().names;
  const auto tokens = prepare(names.body + names.tokens, decoder.tokens.weight);
  const Tensor& head = decoder.head.projection.weight.values;
  set_trained_rows(
      decoder, tokens,
      decoder.architecture().labels.empty() ? prepare(names.head, head) : std::nullopt);
}

void start_at_mean(const Tensor& table, int64_t first_new) {
  if (!table.is_meta()) table.slice(0, first_new).copy_(mean_row(table, first_new));
}

std::vector<int32_t> trained_ids(const std::optional<ops::TrainedRows>& rows) {
  if (!rows) return {};
  const Tensor ids = rows->ids.cpu();
  return {ids.const_data_ptr<int64_t>(), ids.const_data_ptr<int64_t>() + ids.numel()};
}

}  // namespace hone::model
