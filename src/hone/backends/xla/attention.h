#pragma once

#include "hone/ops/attention.h"

namespace hone::backends::xla {

// A batch's segments. Key k is seen by the queries from k up to its reach, which is the end of its
// segment's last descendant.
struct Reaches final : ops::Segments {
  Reaches(const ops::Backend& backend, std::span<const data::Segment> segments, int64_t count);

  int64_t lanes;
  int64_t block = 0;  // Tokens of a lane that attention takes at once. All, if they are few.
  // Each is [lanes, tokens] of int32.
  Tensor reach;   // Within the lane.
  Tensor places;  // Within the row of data.
  // Each is [blocks] of int32, and the least over a block's queries in all lanes. They say which
  // blocks of keys can be skipped.
  Tensor row_starts;  // Where the query's row begins in its lane.
  Tensor anchors;     // That, plus the query's place.
};

// Whether a key is hidden from a query. The arguments are int32, and are broadcast.
struct Positions {
  Tensor number;  // In the lane.
  Tensor place;
};
Tensor is_hidden(const Positions& query, const Positions& key, const Tensor& reach,
                 const Tensor& window);

// Softmax attention of [batch, queries, heads * head size] on keys and values of
// [batch, keys, their width]. `hidden` is [batch, queries, keys], and true where a key is not seen.
// `kept`, if defined, is dropout's [batch, heads, queries, keys].
Tensor masked_attention(ops::Precision precision, const Tensors& inputs, const Tensor& hidden,
                        const Tensor& kept, const ops::AttentionShape& shape);

// The same on [tokens, ...] inputs, a block of queries and a block of keys at a time. `noise`, if
// defined, is dropout's [tokens, heads] keys.
Tensor flash_attention(ops::Precision precision, const Tensors& inputs, const Reaches& reaches,
                       const Tensor& window, const Tensor& noise, const ops::AttentionShape& shape);

}  // namespace hone::backends::xla
