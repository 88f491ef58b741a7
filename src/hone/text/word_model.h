#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "hone/text/vocabulary.h"

namespace hone::text {

// Cuts one word at a time into tokens.
class WordModel {
 public:
  // A token, and where in the word it ends.
  struct Piece {
    int32_t id;
    uint32_t end;
  };

  // What becomes of a character that the vocabulary lacks. With neither, it is an InputError.
  struct Fallback {
    bool bytes = false;  // Its bytes, as the tokens <0x00> to <0xFF>.
    std::optional<int32_t> unknown_id;
    bool fuses_unknown = false;  // A run of them is one token.
  };

  WordModel(Vocabulary vocabulary, Fallback fallback)
      : vocabulary_(std::move(vocabulary)), fallback_(fallback) {}
  WordModel(const WordModel&) = delete;
  WordModel& operator=(const WordModel&) = delete;
  virtual ~WordModel() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // The result is valid until this thread's next call.
  std::span<const Piece> encode(std::string_view word) const;

 protected:
  virtual void encode_afresh(std::string_view word, std::vector<Piece>& pieces) const = 0;
  // Appends the pieces for the character `text`, which starts at `position`.
  void fall_back(std::string_view text, size_t position, std::vector<Piece>& pieces) const;

 private:
  static uint32_t next_serial();

  Vocabulary vocabulary_;
  Fallback fallback_;
  uint32_t serial_ = next_serial();  // Tells this model's words from another's in a thread's cache.
};

// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token);

}  // namespace hone::text
