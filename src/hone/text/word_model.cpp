#include "hone/text/word_model.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <limits>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {

namespace {

// Most words recur, so each thread remembers its latest word for each hash value: 4 MiB at most.
struct alignas(64) CachedWord {
  static constexpr size_t kSlots = 1 << 16;

  uint32_t serial = 0;
  uint8_t size = 0;
  uint8_t count = 0;
  std::array<char, 18> text{};
  std::array<WordModel::Piece, 5> pieces{};
};

}  // namespace

uint32_t WordModel::next_serial() {
  static std::atomic<uint32_t> last = 0;
  return ++last;
}

std::span<const WordModel::Piece> WordModel::encode(std::string_view word) const {
  thread_local std::vector<CachedWord> cache(CachedWord::kSlots);
  CachedWord& cached = cache[std::hash<std::string_view>{}(word) % CachedWord::kSlots];
  if (cached.serial == serial_ && std::string_view(cached.text.data(), cached.size) == word) {
    return {cached.pieces.data(), cached.count};
  }
  if (word.size() > std::numeric_limits<int32_t>::max()) {
    throw InputError("a word is longer than 2 GiB; split the text");
  }

  thread_local std::vector<Piece> pieces;
  pieces.clear();
  encode_afresh(word, pieces);
  if (word.size() <= cached.text.size() && pieces.size() <= cached.pieces.size()) {
    cached.serial = serial_;
    cached.size = static_cast<uint8_t>(word.size());
    cached.count = static_cast<uint8_t>(pieces.size());
    std::ranges::copy(word, cached.text.begin());
    std::ranges::copy(pieces, cached.pieces.begin());
  }
  return pieces;
}

void WordModel::fall_back(std::string_view text, size_t position,
                          std::vector<Piece>& pieces) const {
  const size_t count = pieces.size();
  auto end = static_cast<uint32_t>(position);
  for (const char byte : fallback_.bytes ? text : "") {
    const auto id = vocabulary_.find(fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)));
    if (id) pieces.push_back({*id, ++end});
  }
  if (pieces.size() == count + text.size()) return;

  pieces.resize(count);
  if (!fallback_.unknown_id) {
    size_t start = 0;
    throw InputError("the character {:?} (U+{:04X}) is not in the tokenizer's vocabulary", text,
                     static_cast<uint32_t>(next_character(text, start)));
  }
  if (fallback_.fuses_unknown && count > 0 && pieces.back().id == fallback_.unknown_id) {
    pieces.pop_back();
  }
  pieces.push_back({*fallback_.unknown_id, static_cast<uint32_t>(position + text.size())});
}

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace hone::text
