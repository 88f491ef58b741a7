#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hone/base/random.h"
#include "hone/data/batch.h"
#include "hone/data/example.h"

namespace hone::data {

// One of several processes that are given the same examples. Each batches its own part of them, and
// the parts are as even in tokens as they can be. Rows and noise are those of the whole.
struct Portion {
  int64_t index = 0;
  int64_t count = 1;
};

// Whole examples, in order, in the fewest batches of at most `max_tokens`, as even as they can be.
// A longer example goes alone. Each document is a segment, without the tokens that follow its last
// prediction, so examples with nothing to score give no batch.
//
// Batch::rows indexes `examples`. Batch::noise depends on `noise`, that index and the token's
// offset in its example, and so not on `max_tokens`.
std::vector<Batch> make_batches(std::span<const Example> examples, int64_t max_tokens, Random noise,
                                Portion portion = {});

// Examples of one document each that begin alike, as the answers to one prompt do.
using Group = std::vector<Example>;

// The same for groups, whose common beginning is one segment that the rest of each example has as
// its parent. A group that exceeds `max_tokens` is cut into several. Batch::rows counts the
// examples of all groups, and the predictions of each come together and in order.
std::vector<Batch> make_shared_batches(std::span<const Group> groups, int64_t max_tokens,
                                       Random noise, Portion portion = {});

}  // namespace hone::data
