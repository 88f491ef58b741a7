#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hone/text/character_map.h"
#include "hone/text/pattern.h"
#include "hone/text/tokenizer.h"

namespace hone::text {

// One of NFC, NFD, NFKC and NFKD.
struct UnicodeForm {
  bool compose;
  bool compatibility;
};

struct Replace {
  Pattern pattern;
  std::string content;
};

// Puts this before a text that is not empty.
struct Prepend {
  std::string content;
};

using Normalizer = std::variant<UnicodeForm, Replace, Prepend, CharacterMap>;

// A text after its normalizers, which remembers where each of its bytes came from.
class NormalizedText {
 public:
  // `source` must outlive this object. Nothing is put before one that `continues` another.
  NormalizedText(std::string_view source, std::span<const Normalizer> normalizers,
                 bool continues = false);

  std::string_view text() const { return changes_.empty() ? source_ : text_; }

  // The bytes of the source that gave this range of text().
  ByteRange source_range(ByteRange range) const;

 private:
  struct Change {
    ByteRange before;
    ByteRange after;
  };

  class Editor;

  std::string_view source_;
  std::string text_;
  std::vector<std::vector<Change>> changes_;  // For each normalizer that changed something.
};

}  // namespace hone::text
