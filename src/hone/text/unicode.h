#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// UTF-8. Unless a function says otherwise, its text is valid.
namespace hone::text {

inline bool is_one_of(char c, std::string_view set) {
  return set.find(c) != std::string_view::npos;
}
inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

// Reads the character at `position` and moves past it.
char32_t next_character(std::string_view text, size_t& position);
// Reads the character that ends at `position` and moves to its start.
char32_t previous_character(std::string_view text, size_t& position);

void append_character(std::string& text, char32_t character);
std::string to_utf8(char32_t character);

// Unicode's White_Space property.
bool is_white_space(char32_t character);

// What all spellings of a classifier's class share. They may differ in case, width, how accents are
// stored (Unicode's NFKC_Casefold), the spaces around them and a final full stop.
std::string class_key(const std::string& name);

// Throws an InputError that names the first byte that is not UTF-8.
void check_utf8(std::string_view bytes);

// Each broken sequence becomes one U+FFFD, as in Python and Rust.
std::string repair_utf8(std::string_view bytes);

// How many bytes at the end begin a character that more bytes could finish.
size_t unfinished_tail(std::string_view bytes);

// Byte-level vocabularies spell each byte as one printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);
// Appends the bytes that `spelling` stands for, or the text itself if it is no such spelling.
void append_spelled_bytes(std::string& bytes, std::string_view spelling);

}  // namespace hone::text
