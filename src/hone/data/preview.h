#pragma once

#include <cstdint>
#include <string>

#include "hone/data/dataset.h"
#include "hone/text/tokenizer.h"

// Datasets as a person would look at them.
namespace hone::data {

// The row's text, or its ids if `tokenizer` is null. Scored tokens stand between ⟦ and ⟧, each
// document starts a line with ▶ if there are several, and control characters are spelt out.
std::string render(const Example& row, const text::Tokenizer* tokenizer, bool colour = false);

struct Lengths {
  int64_t median = 0;
  int64_t percentile_95 = 0;
};

// Exact for up to 10,000 rows, and from a sample of that many beyond.
Lengths typical_lengths(const Dataset& dataset);

}  // namespace hone::data
