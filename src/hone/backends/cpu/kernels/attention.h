#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/data/batch.h"

// Causal attention within segments, in blocks: the score matrix is never stored, so memory is
// linear in length.
namespace hone::kernels::cpu {

// One row per token, with the heads side by side. Query heads share key-value heads in equal
// groups. With fewer queries than keys, they belong to the last tokens: the rest were cached.
template <class View>
struct QueryKeyValue {
  View query;
  View key;
  View value;
};

struct Attention {
  QueryKeyValue<Matrix> inputs;  // With contiguous rows.
  std::span<const data::Segment> segments;
  int64_t head_size = 0;
  float scale = 1;
  Type precision = Type::kFloat32;
  Rows out;            // Shaped like the queries.
  Rows log_sums;       // [heads, queries]: the softmax's log-denominators, for the backward pass.
  int64_t window = 0;  // Unless 0, a query sees this many tokens, itself among them.
  float soft_cap = 0;  // Unless 0, scores are bounded by it through tanh.
  // Of the softmax's weights. The mask's column is the key's place among those before the query.
  double dropout = 0;
  std::span<const uint64_t> dropout_keys;  // [heads, queries]; unread at a rate of 0.
  bool has_sinks = false;                  // The caller adds them to `out` and `log_sums`.
};

void attention(const Attention& problem);

// `problem` as attention() left it, with a query for every key.
void attention_backward(const Attention& problem, const Rows& out_grad,
                        const QueryKeyValue<Rows>& grads);

}  // namespace hone::kernels::cpu
