#include "hone/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "hone/base/error.h"
#include "hone/text/jinja/strings.h"
#include "hone/text/unicode.h"

namespace hone::text::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

// Reads from `least` to `most` digits as the code of a character.
char32_t read_code(std::string_view& rest, size_t least, size_t most, int base) {
  const std::string_view digits = rest.substr(0, most);
  uint32_t code = 0;
  const size_t count =
      std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
  if (count < least || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    throw InputError("an escape in a string is not a character");
  }
  rest.remove_prefix(count);
  return code;
}

std::string unescape(std::string_view rest) {
  std::string text;
  for (size_t at = 0; (at = rest.find('\\')) != std::string_view::npos;) {
    text += rest.substr(0, at);
    rest.remove_prefix(at + 1);
    const char letter = rest[0];
    if (letter >= '0' && letter <= '7') {
      append_character(text, read_code(rest, 1, 3, 8));
    } else if (const size_t form = std::string_view("xuU").find(letter);
               form != std::string_view::npos) {
      rest.remove_prefix(1);
      append_character(text, read_code(rest, size_t{2} << form, size_t{2} << form, 16));
    } else if (const size_t i = std::string_view("abfnrtv\\'\"\n").find(letter);
               i != std::string_view::npos) {
      if (letter != '\n') text += "\a\b\f\n\r\t\v\\'\""[i];
      rest.remove_prefix(1);
    } else if (letter == 'N') {
      throw InputError("the escape \\N is not supported");
    } else {
      text += '\\';
    }
  }
  return text.append(rest);
}

// The size of `{% name %}` up to its closing mark, if `text` starts with that tag.
size_t match_tag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%") || text.size() < 3) return 0;
  std::string_view rest = strip(text.substr(is_one_of(text[2], "+-") ? 3 : 2), Side::kLeft);
  if (!rest.starts_with(name)) return 0;
  rest = strip(rest.substr(name.size()), Side::kLeft);
  const bool closed = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closed ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (read_text(find_tag()), !rest_.empty()) {
      if (const size_t size = match_tag(rest_, "raw")) {
        read_raw(size);
      } else if (rest_[1] == '#') {
        skip_comment();
      } else {
        read_tag();
      }
    }
    add(kEnd, "");
    return std::move(tokens_);
  }

 private:
  using enum Token::Kind;

  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - strip(rest_, Side::kLeft).size()); }
  char peek(size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }

  size_t find_tag() const {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && !is_one_of(peek(at + 1), "{%#"))
      at = rest_.find('{', at + 1);
    return at;
  }

  void read_text(size_t size) {
    const bool starts_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = take(size);
    if (peek(2) == '-') {
      text = strip(text, Side::kRight);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(kText, text);
  }

  void skip_opening() { take(is_one_of(peek(2), "+-") ? 3 : 2); }

  // Moves past `mark` and the white space that it removes, if it comes next.
  bool close(std::string_view mark, bool trims_newline) {
    const char sign = peek(0) == '-' || (peek(0) == '+' && mark != "}}") ? peek(0) : '\0';
    if (!rest_.substr(sign ? 1 : 0).starts_with(mark)) return false;
    take(sign ? 3 : 2);
    if (sign == '-') skip_space();
    if (!sign && trims_newline && peek(0) == '\n') take(1);
    return true;
  }

  void skip_comment() {
    skip_opening();
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) throw InputError("a comment is never closed");
    take(end > 0 && is_one_of(rest_[end - 1], "+-") ? end - 1 : end);
    close("#}", true);
  }

  void read_raw(size_t opening) {
    take(opening);
    close("%}", false);
    for (size_t at = rest_.find("{%"); at != std::string_view::npos;
         at = rest_.find("{%", at + 1)) {
      if (const size_t size = match_tag(rest_.substr(at), "endraw")) {
        read_text(at);
        take(size);
        close("%}", true);
        return;
      }
    }
    throw InputError("`raw` is never closed");
  }

  void read_tag() {
    const bool block = rest_[1] == '%';
    add(block ? kOpenBlock : kOpenOutput, rest_.substr(0, 2));
    const int opened = line_;
    const std::string_view mark = block ? "%}" : "}}";
    skip_opening();
    for (int braces = 0; skip_space(), braces > 0 || !close(mark, block);) {
      if (rest_.empty()) {
        line_ = opened;
        throw InputError("`{}` is missing", mark);
      }
      if (is_one_of(rest_[0], "{}")) braces += rest_[0] == '{' ? 1 : -1;
      read_word();
    }
    tokens_.push_back({kClose, std::string(mark), tokens_.back().line});
  }

  void read_word() {
    size_t size = 0;
    if (is_one_of(rest_[0], "'\"")) {
      for (size = 1; size < rest_.size() && rest_[size] != rest_[0]; ++size) {
        if (rest_[size] == '\\') ++size;
      }
      if (size >= rest_.size()) throw InputError("a string is never closed");
      add(kString, unescape(rest_.substr(1, size++ - 1)));
    } else if (is_digit(rest_[0])) {
      size = number_size();
      add(kNumber, replace(rest_.substr(0, size), "_", "", -1));
    } else if (is_name_part(rest_[0])) {
      while (is_name_part(peek(size))) ++size;
      add(kName, rest_.substr(0, size));
    } else {
      next_character(rest_, size);
      if (is_one_of(rest_[0], "*/") && peek(1) == rest_[0]) size = 2;
      if (is_one_of(rest_[0], "=!<>") && peek(1) == '=') size = 2;
      add(kSymbol, rest_.substr(0, size));
    }
    take(size);
  }

  size_t number_size() const {
    const auto past_digits = [&](size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    size_t size = past_digits(0);
    if (*(rest_.data() - 1) == '.') return size;  // `rows.0.1` is two indices.
    if (peek(size) == '.' && is_digit(peek(size + 1))) size = past_digits(size + 1);
    const size_t exponent = size + (is_one_of(peek(size + 1), "+-") ? 2 : 1);
    return is_one_of(peek(size), "eE") && is_digit(peek(exponent)) ? past_digits(exponent) : size;
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> split_into_tokens(std::string_view source, int& line) {
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace hone::text::jinja
