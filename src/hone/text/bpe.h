#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "hone/text/word_model.h"

namespace hone::text {

// Byte-pair encoding.
class Bpe final : public WordModel {
 public:
  // What a word is cut into before merging.
  enum class Alphabet { kBytes, kCharacters };

  struct Options {
    Alphabet alphabet = Alphabet::kBytes;
    bool ignore_merges = false;  // A word that is in the vocabulary is that token.
    Fallback fallback;
  };

  using MergeRule = std::pair<std::string_view, std::string_view>;

  Bpe(Vocabulary tokens, std::span<const MergeRule> rules, Options options);

  bool covers_every_byte() const;

 private:
  struct Merge {
    uint64_t pair = kNoPair;
    int32_t rank = 0;
    int32_t id = 0;
  };
  static constexpr uint64_t kNoPair = ~uint64_t{0};

  size_t slot_of(int32_t left, int32_t right) const;
  void spell_out(std::string_view word, std::vector<Piece>& pieces) const;
  void merge(std::vector<Piece>& pieces) const;
  void encode_afresh(std::string_view word, std::vector<Piece>& pieces) const override;

  Options options_;
  std::vector<Merge> merges_;  // Open addressing.
  std::array<int32_t, 256> byte_ids_{};
};

}  // namespace hone::text
