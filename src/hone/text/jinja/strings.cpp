#include "hone/text/jinja/strings.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

#include "hone/base/error.h"
#include "hone/text/jinja/limits.h"
#include "hone/text/jinja/value.h"
#include "hone/text/unicode.h"

namespace hone::text::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

bool has_case(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_LU && category(character) <= UTF8PROC_CATEGORY_LT;
}

// A few small letters have several capitals, "SS" for "ß": those that fold to several letters.
void append_capital(std::string& text, char32_t character, bool title) {
  std::array<utf8proc_int32_t, 4> letters{static_cast<utf8proc_int32_t>(character)};
  utf8proc_ssize_t count = 1;
  if (category(character) == UTF8PROC_CATEGORY_LL) {
    count = utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD,
                                    nullptr);
  }
  append_character(text, title ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]));
  for (utf8proc_ssize_t i = 1; i < count; ++i) {
    append_character(text, title ? letters[i] : utf8proc_toupper(letters[i]));
  }
}

void append_small(std::string& text, char32_t character, bool ends_word) {
  if (character == U'İ') {
    text += "i\u0307";
  } else if (character == U'Σ' && ends_word) {
    text += "ς";
  } else {
    append_character(text, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
  }
}

bool starts_word(Case wanted, char32_t previous) {
  if (wanted == Case::kWords) return !has_case(previous);
  return wanted == Case::kSpacedWords &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

void add_piece(std::vector<std::string_view>& pieces, std::string_view piece) {
  check_size(sizeof(Value), pieces.size());
  pieces.push_back(piece);
}

std::vector<std::string_view> split_at_spaces(std::string_view text, int64_t limit) {
  std::vector<std::string_view> pieces;
  while (!(text = strip(text, Side::kLeft)).empty()) {
    size_t end = std::ssize(pieces) == limit ? text.size() : 0;
    for (size_t at = end; at < text.size() && !is_space(next_character(text, at));) end = at;
    spend(end);
    add_piece(pieces, text.substr(0, end));
    text.remove_prefix(end);
  }
  return pieces;
}

}  // namespace

bool is_space(char32_t character) {
  return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

bool is_printable(char32_t character) {
  return character == ' ' || (category(character) != UTF8PROC_CATEGORY_CN &&
                              category(character) < UTF8PROC_CATEGORY_ZS);
}

std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](char32_t character) {
    spend(4);
    return characters ? search(*characters, to_utf8(character)) != kNowhere : is_space(character);
  };
  while (side != Side::kRight && !text.empty()) {
    size_t at = 0;
    if (!goes(next_character(text, at))) break;
    text.remove_prefix(at);
  }
  while (side != Side::kLeft && !text.empty()) {
    size_t at = text.size();
    if (!goes(previous_character(text, at))) break;
    text = text.substr(0, at);
  }
  return text;
}

size_t search(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return kNowhere;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  spend((found != nullptr ? found - text.data() + part.size() : text.size()) - from);
  return found != nullptr ? found - text.data() : kNowhere;
}

std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t limit) {
  if (!separator) return split_at_spaces(text, limit);
  if (separator->empty()) throw InputError("the separator is empty");
  std::vector<std::string_view> pieces;
  while (std::ssize(pieces) != limit) {
    const size_t end = search(text, *separator);
    if (end == kNowhere) break;
    add_piece(pieces, text.substr(0, end));
    text.remove_prefix(end + separator->size());
  }
  pieces.push_back(text);
  return pieces;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  spend(4 * text.size());
  std::vector<std::string_view> lines;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = at;
    if (kBreaks.find(next_character(text, at)) == kNowhere) continue;
    if (text.substr(end).starts_with("\r\n")) ++at;
    add_piece(lines, text.substr(start, end - start));
    start = at;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit) {
  std::string result;
  size_t done = 0;
  for (size_t from = 0; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const size_t found = search(text, old_part, from);
    if (found == kNowhere) break;
    spend(sizeof(Value));
    append(result, text.substr(done, found - done));
    append(result, new_part);
    from = done = found + old_part.size();
    if (done == text.size()) break;
    if (old_part.empty()) next_character(text, from);
  }
  append(result, text.substr(done));
  return result;
}

std::string change_case(std::string_view text, Case wanted) {
  spend(16 * text.size());  // Table look-ups for each character cost far more than a copy.
  std::string result;
  char32_t previous = ' ';
  for (size_t at = 0; at < text.size();) {
    const bool first = at == 0 && wanted != Case::kLower;
    const char32_t character = next_character(text, at);
    if (wanted == Case::kUpper || first || starts_word(wanted, previous)) {
      append_capital(result, character, wanted == Case::kCapital || wanted == Case::kWords);
    } else {
      size_t next = at;
      const bool last = at == text.size() || !has_case(next_character(text, next));
      append_small(result, character, last && has_case(previous));
    }
    previous = character;
  }
  return result;
}

void append(std::string& text, std::string_view more) {
  check_size(text.size() + more.size());
  spend(more.size());
  text += more;
}

}  // namespace hone::text::jinja
