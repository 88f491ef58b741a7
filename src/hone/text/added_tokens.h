#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hone/text/tokenizer.h"

namespace hone::text {

// A string that is always one token, cut out of the text before the model sees it.
struct AddedToken {
  std::string content;
  int32_t id = -1;
  bool special = true;
  bool normalized = false;   // Looked for after normalizing, not before.
  bool single_word = false;  // Only where no letter or digit touches it.
  bool lstrip = false;       // Swallows the white space on its left.
  bool rstrip = false;
};

class AddedTokenFinder {
 public:
  struct Match {
    ByteRange range;
    int32_t id;
  };

  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // The leftmost token at or after `from`, and the longest of those that start there.
  std::optional<Match> find(std::string_view text, size_t from) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::bitset<256> first_bytes_;
};

}  // namespace hone::text
