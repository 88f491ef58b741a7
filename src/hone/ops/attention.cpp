#include "hone/ops/attention.h"

#include <ATen/ops/cat.h>

#include "hone/base/error.h"
#include "hone/ops/backend.h"

namespace hone::ops {

Tensor attention_dropout_keys(const Context& context, int64_t heads, const AttentionShape& shape) {
  const Backend& backend = *context.backend;
  Context by_head = context;
  by_head.noise =
      backend.random_bits(backend.random_bits(context.noise, shape.first_head, heads), 0, 1);
  return dropout_keys(by_head, shape.site);
}

Tensor attention_weights(const Tensor& scores, const Tensor& sinks) {
  if (!sinks.defined()) return scores.softmax(-1);
  const Tensor column = sinks.view({-1, 1, 1}).expand_as(scores.narrow(-1, 0, 1));
  return at::cat({scores, column}, -1).softmax(-1).narrow(-1, 0, scores.size(-1));
}

Tensor attention(const Context& context, const Tensor& query, const Tensor& key,
                 const Tensor& value, const Segments& segments, const AttentionShape& shape) {
  require(!segments.list.empty() && segments.list.back().end() == key.size(0),
          "attention: the segments do not cover the {} keys", key.size(0));
  require(key.sizes() == value.sizes() && query.size(0) <= key.size(0) &&
              key.size(1) % shape.head_size == 0 && query.size(1) % key.size(1) == 0,
          "attention: the queries, keys and values do not fit heads of {}", shape.head_size);
  require(!context.drops(shape.dropout) || context.noise.size(0) == query.size(0),
          "attention: the dropout keys do not fit {} queries", query.size(0));
  return context.backend->attention(context, query, key, value, segments, shape);
}

}  // namespace hone::ops
