#pragma once

#include "hone/backends/cuda/backend.h"

namespace hone::backends::cuda {

// Segments as libtorch's attention wants them. Each is a sequence whose keys start with a copy of
// its ancestors', and whose queries are its last tokens.
struct Sequences final : ops::Segments {
  // Of sequences that lie end to end.
  struct Lengths {
    std::vector<int32_t> borders = {0};
    int64_t longest = 0;
    Tensor on_device;  // The borders, as int32.
  };

  Sequences(const ops::Backend& backend, std::span<const data::Segment> segments);

  int64_t count() const { return std::ssize(queries.borders) - 1; }

  Lengths queries, keys;
  Tensor seen;  // [keys of all sequences] of int64, or undefined if no segment has a parent.
  // [2, queries]: the first key of each one's sequence, and its own.
  std::vector<int32_t> spans;
  mutable Tensor spans_on_device;  // From its first use on.
};

// block_attention.cpp: in any precision, with a soft cap and dropout. The inputs are the queries,
// and the keys and values of all sequences.
Tensor attend_in_blocks(const Cuda& backend, const ops::Context& context, const Tensors& inputs,
                        const Sequences& sequences, const ops::AttentionShape& shape);

}  // namespace hone::backends::cuda
