#pragma once

#include <optional>

#include "hone/ops/context.h"
#include "hone/ops/tensor_parallel.h"

namespace hone::ops {

// Adds scale * B A[:, id] to the row that is looked up.
struct EmbeddingAdapter {
  Tensor a;  // [rank, rows]
  Tensor b;  // [width, rank]
  double scale = 1;
};

// Rows that are trained in place of some of a frozen table's.
struct TrainedRows {
  Tensor ids;     // [count] of int64, distinct
  Tensor values;  // [count, width]
};

struct Embedding {
  Tensor weight;  // [rows, width]: fp32, or if frozen also bf16 or fp16.
  std::optional<TrainedRows> rows;
  std::optional<EmbeddingAdapter> adapter;
  std::optional<TpShard> shard;
};

// [ids, width] in fp32. Looking up `padding_id` adds nothing to the gradient of its row, nor of its
// column of A.
Tensor look_up(const Context& context, const Embedding& table, const Tensor& ids,
               int64_t padding_id = -1);

// One fp32 table that does what the weight, the adapter and the trained rows do.
Tensor merged_weight(const Embedding& table);

}  // namespace hone::ops
