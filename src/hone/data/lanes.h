#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "hone/data/batch.h"

// Batches of a few fixed shapes, for a back end that compiles a program for each.
//
// Such a batch is several lanes of equal size, one for each device that the rows are divided among.
// No token attends to another lane. A lane ends in padding, which is a segment of its own.
namespace hone::data {

// Puts whole batches into the fewest that have lanes of about `most_tokens`, or as long as the
// longest needs. Their lanes differ in size by one step at most, and each has as many predictions
// as tokens.
std::vector<Batch> pack_lanes(const std::vector<Batch>& batches, int64_t lanes,
                              int64_t most_tokens);

// One lane, whose tokens and predictions are each padded to a power of two.
Batch padded(const Batch& batch);

inline int64_t padded_size(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(count, 8)));
}

}  // namespace hone::data
