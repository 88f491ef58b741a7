#pragma once

#include <span>
#include <vector>

#include "hone/data/batch.h"
#include "hone/ops/context.h"

namespace hone::ops {

struct AttentionShape {
  int64_t head_size = 0;
  double scale = 1;
  int64_t window = 0;      // Unless 0, a query sees this many tokens, itself among them.
  double soft_cap = 0;     // Unless 0, a score s becomes soft_cap * tanh(s / soft_cap).
  double dropout = 0;      // Of the softmax's weights.
  uint64_t site = 0;       // Tells this dropout's masks from all others.
  int64_t first_head = 0;  // Of a layer with a shard of the heads, for its dropout mask.
  Tensor sinks;            // [heads], or undefined: the score of one more key, whose value is zero.
};

// Which tokens see which. Backend::place() makes one, with what its kernels need on the device.
class Segments {
 public:
  explicit Segments(std::span<const data::Segment> all) : list(all.begin(), all.end()) {}
  Segments(const Segments&) = delete;
  Segments& operator=(const Segments&) = delete;
  virtual ~Segments() = default;

  const std::vector<data::Segment> list;
};

// [heads * queries]: the dropout keys for each row of attention's weights.
Tensor attention_dropout_keys(const Context& context, int64_t heads, const AttentionShape& shape);

// The softmax of [..., heads, queries, keys], without the share of the sinks, if they are defined.
Tensor attention_weights(const Tensor& scores, const Tensor& sinks);

// Causal attention within the segments, over [tokens, heads * head size] inputs. Query heads share
// key-value heads in equal groups. With fewer queries than keys, they belong to the last tokens,
// and there is no backward pass.
Tensor attention(const Context& context, const Tensor& query, const Tensor& key,
                 const Tensor& value, const Segments& segments, const AttentionShape& shape);

}  // namespace hone::ops
