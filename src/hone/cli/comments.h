#pragma once

#include <string>

namespace hone::cli {

// A text as lines of YAML comment. It may quote a user, so no character of it can end one. Only a
// long text is folded, so that a search for a few words still finds most.
inline std::string comment(std::string text, const std::string& lead, const std::string& indent) {
  constexpr size_t kLongest = 240;
  constexpr size_t kWidth = 96;
  for (const char* line_break : {"\u0085", "\u2028", "\u2029"}) {
    for (size_t at = text.find(line_break); at != std::string::npos; at = text.find(line_break))
      text.replace(at, std::char_traits<char>::length(line_break), " ");
  }
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = ' ';
  }
  text.insert(0, lead);
  std::string lines;
  for (const bool folds = text.size() > kLongest; folds && text.size() > kWidth;) {
    const size_t space = text.rfind(' ', kWidth);
    if (space == std::string::npos || space <= indent.size()) break;
    lines += "# " + text.substr(0, space) + "\n";
    text.replace(0, space + 1, indent);
  }
  return lines + "# " + text + "\n";
}

}  // namespace hone::cli
