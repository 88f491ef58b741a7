#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hone::text::jinja {

struct Token {
  enum class Kind {
    kText,  // What lies between tags, less the white space that they remove.
    kOpenOutput,
    kOpenBlock,
    kClose,
    kName,
    kSymbol,
    kString,  // With its escapes resolved.
    kNumber,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// With Jinja's trim_blocks and lstrip_blocks on. After an InputError, `line` is where it arose.
std::vector<Token> split_into_tokens(std::string_view source, int& line);

}  // namespace hone::text::jinja
