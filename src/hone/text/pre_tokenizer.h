#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <variant>

#include "hone/text/pattern.h"

// Cuts a text into the words within which the model merges.
namespace hone::text {

struct Split {
  // What becomes of a match.
  enum class Behavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };

  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;
};

// Puts a space before each word that lacks one.
struct PrefixSpace {};

using PreTokenizer = std::variant<Split, PrefixSpace>;

struct Word {
  std::string_view text;
  size_t position = 0;  // In the whole text, of the first byte that was not inserted.
  size_t inserted = 0;  // Bytes at the front that the whole text does not have.

  size_t position_of(size_t byte) const {
    return position + (byte > inserted ? byte - inserted : 0);
  }
};

// Calls `visit` for each word in order; none is empty.
void for_each_word(std::span<const PreTokenizer> steps, const Word& whole,
                   const std::function<void(const Word&)>& visit);

}  // namespace hone::text
