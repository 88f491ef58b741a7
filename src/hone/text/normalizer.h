#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hone/text/tokenizer.h"

namespace hone::text {

// One of NFC, NFD, NFKC and NFKD.
struct Normalizer {
  bool compose;
  bool compatibility;
};

// A text after its normalizers, which remembers where each of its bytes came from.
class NormalizedText {
 public:
  // `source` must outlive this object.
  NormalizedText(std::string_view source, std::span<const Normalizer> normalizers);

  std::string_view text() const { return changes_.empty() ? source_ : text_; }

  // The bytes of the source that gave this range of text().
  ByteRange source_range(ByteRange range) const;

 private:
  struct Change {
    ByteRange before;
    ByteRange after;
  };

  void apply(Normalizer normalizer);

  std::string_view source_;
  std::string text_;
  std::vector<std::vector<Change>> changes_;  // For each normalizer that changed something.
};

}  // namespace hone::text
