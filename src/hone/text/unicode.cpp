#include "hone/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "hone/base/encoding.h"
#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::text {
namespace {

// The longest start of a valid character at the front of some bytes; at least one byte long.
struct Sequence {
  size_t size;
  size_t needed;  // 0 if no character starts with this byte.
};

Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;
  Sequence sequence{1, static_cast<size_t>(std::countl_one(lead))};
  for (; sequence.size < std::min(sequence.needed, bytes.size()); ++sequence.size) {
    const auto byte = static_cast<uint8_t>(bytes[sequence.size]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

// Printable Latin-1 characters stand for themselves; the other bytes take U+0100 onwards.
struct ByteAlphabet {
  std::array<char32_t, 256> character{};
  std::array<int16_t, 256 + 68> byte{};

  constexpr ByteAlphabet() {
    byte.fill(-1);
    char32_t spare = 256;
    for (int16_t b = 0; b < 256; ++b) {
      const bool printable = (b > ' ' && b <= '~') || (b > 0xA0 && b != 0xAD);
      character[b] = printable ? b : spare++;
      byte[character[b]] = b;
    }
  }
};

constexpr ByteAlphabet kAlphabet;

}  // namespace

char32_t next_character(std::string_view text, size_t& position) {
  const auto lead = static_cast<uint8_t>(text[position++]);
  if (lead < 0x80) return lead;
  char32_t character = lead & (0x7F >> std::countl_one(lead));
  while (position < text.size() && !starts_character(text[position])) {
    character = character << 6 | (text[position++] & 0x3F);
  }
  return character;
}

char32_t previous_character(std::string_view text, size_t& position) {
  --position;
  while (position > 0 && !starts_character(text[position])) --position;
  size_t start = position;
  return next_character(text, start);
}

void append_character(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string to_utf8(char32_t character) {
  std::string text;
  append_character(text, character);
  return text;
}

bool is_white_space(char32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  const auto category = utf8proc_category(static_cast<int32_t>(character));
  return character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::string class_key(const std::string& name) {
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(name.c_str())), std::free);
  std::string key(trim(folded ? reinterpret_cast<const char*>(folded.get()) : name.c_str()));
  if (key.ends_with('.')) key.pop_back();
  return key;
}

void check_utf8(std::string_view bytes) {
  if (!is_utf8(bytes)) throw InputError("the text is not valid UTF-8; save it as UTF-8");
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Sequence sequence = first_sequence(bytes);
    text += sequence.size == sequence.needed ? bytes.substr(0, sequence.size) : "\uFFFD";
    bytes.remove_prefix(sequence.size);
  }
  return text;
}

size_t unfinished_tail(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(3, bytes.size()); ++size) {
    const Sequence sequence = first_sequence(bytes.substr(bytes.size() - size));
    if (sequence.size == size && sequence.needed > size) return size;
  }
  return 0;
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    append_character(spelling, kAlphabet.character[static_cast<uint8_t>(byte)]);
  }
  return spelling;
}

void append_spelled_bytes(std::string& bytes, std::string_view spelling) {
  const size_t start = bytes.size();
  for (size_t at = 0; at < spelling.size();) {
    const char32_t character = next_character(spelling, at);
    if (character >= kAlphabet.byte.size() || kAlphabet.byte[character] < 0) {
      bytes.erase(start).append(spelling);
      return;
    }
    bytes += static_cast<char>(kAlphabet.byte[character]);
  }
}

}  // namespace hone::text
