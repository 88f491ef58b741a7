#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <variant>

#include "hone/text/normalizer.h"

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

// SentencePiece's way: spells each space as `mark`, and may put one before a word that lacks it.
struct Metaspace {
  enum class Prefix { kAlways, kFirst, kNever };

  std::string mark;
  Prefix prefix = Prefix::kAlways;
};

using PreTokenizer = std::variant<Split, PrefixSpace, Metaspace>;

struct Word;

// A word that was spelled anew, to which the positions of its parts refer.
struct Respelling {
  const Word& original;
  const NormalizedText& text;
};

struct Word {
  // Whether it starts a text, or a part that continues one.
  enum class Opens { kNothing, kText, kContinuation };

  std::string_view text;
  size_t position = 0;  // In the whole text, of the first byte that was not inserted.
  size_t inserted = 0;  // Bytes at the front that the whole text does not have.

  Opens opens = Opens::kNothing;
  const Respelling* respelling = nullptr;

  size_t own_position_of(size_t byte) const {
    return position + (byte > inserted ? byte - inserted : 0);
  }

  size_t position_of(size_t byte) const {
    const size_t own = own_position_of(byte);
    if (respelling == nullptr) return own;
    return respelling->original.position_of(respelling->text.source_range({own, own}).end);
  }
};

// Calls `visit` for each word in order; none is empty.
void for_each_word(std::span<const PreTokenizer> steps, const Word& whole,
                   const std::function<void(const Word&)>& visit);

}  // namespace hone::text
