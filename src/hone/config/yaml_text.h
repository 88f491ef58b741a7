#pragma once

#include <optional>
#include <string>
#include <string_view>

// What yaml-cpp misreads or reports poorly.
namespace hone::config {

// JSON writes an emoji as two \u escapes, which YAML refuses. Other text is returned unchanged.
std::string json_as_yaml(std::string text);

// yaml-cpp gives the escapes \_ and \N as single Latin-1 bytes, inside text that is else UTF-8.
std::string mend_escapes(std::string_view value);

// "cause; remedy" if a line that did not parse shows signs of pasting.
std::optional<std::string_view> pasted_line_problem(std::string_view line);

// The same for a key or value without quotes, which parses but is not what it looks like.
std::optional<std::string_view> pasted_word_problem(std::string_view word);

}  // namespace hone::config
