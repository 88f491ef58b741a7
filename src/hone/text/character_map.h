#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone::text {

// SentencePiece's compiled normalisation rules: a double-array trie, and the texts at its leaves.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view compiled);

  // What the shortest rule that starts `text` gives.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  std::vector<uint32_t> units_;
  std::string replacements_;  // Each ends in a zero byte.
};

}  // namespace hone::text
