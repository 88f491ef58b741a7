#include "hone/launch/secrets.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "hone/base/urls.h"
#include "hone/config/credentials.h"
#include "hone/config/text_file.h"

namespace hone::launch {
namespace {

struct TokenShape {
  std::string_view prefix;
  ptrdiff_t length;  // Of the letters and digits that follow.
  const char* noun;
};

constexpr std::array<TokenShape, 4> kTokenShapes = {{{"hf_", 30, "a Hugging Face token"},
                                                     {"ghp_", 36, "a GitHub token"},
                                                     {"AKIA", 16, "an AWS key"},
                                                     {"PRIVATE KEY-----", 0, "a private key"}}};

bool has_shape(std::string_view text, const TokenShape& shape) {
  for (size_t at = text.find(shape.prefix); at != std::string_view::npos;
       at = text.find(shape.prefix, at + 1)) {
    const std::string_view rest = text.substr(at + shape.prefix.size(), shape.length);
    const auto is_alphanumeric = [](unsigned char c) { return std::isalnum(c); };
    const bool starts_a_word = at == 0 || !is_alphanumeric(text[at - 1]);
    if (starts_a_word && std::ranges::count_if(rest, is_alphanumeric) == shape.length) return true;
  }
  return false;
}

}  // namespace

std::optional<std::string> credential_in(std::string_view text) {
  // A shorter value may well be a word that stands in the text for other reasons.
  constexpr size_t kShortest = 12;
  if (text.size() < kShortest) return std::nullopt;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const std::string_view name = pair.substr(0, pair.find('='));
    const std::string_view value = pair.substr(std::min(name.size() + 1, pair.size()));
    if (value.size() >= kShortest && text.find(value) != std::string_view::npos &&
        config::names_a_secret(name) && !name.starts_with('_')) {
      return fmt::format("the value of {}", name);
    }
  }
  for (const TokenShape& shape : kTokenShapes) {
    if (has_shape(text, shape)) return shape.noun;
  }
  if (has_key_in_url(text)) return "a key in a URL";
  return std::nullopt;
}

void check_texts(const config::Node& node, const std::string& path) {
  // Linux passes no longer argument or variable to a program.
  constexpr size_t kLongest = 100'000;
  if (node.text.size() > kLongest) {
    node.refuse(path, fmt::format("longer than {} bytes; put it in a file", kLongest));
  }
  if (!config::is_utf8(node.text) || node.text.find('\0') != std::string::npos) {
    node.refuse(path, "holds a zero byte or is not UTF-8; put such data in a file");
  }
  if (const auto credential = credential_in(node.text)) {
    node.refuse(path, fmt::format("holds {}, which would be written out in the clear; let the job "
                                  "read a variable, and name that under job.secrets or, for a "
                                  "local or Slurm job, export it",
                                  *credential));
  }
  for (const config::Node& child : node.children) {
    check_texts(child, config::join_keys(path, child.key));
  }
}

}  // namespace hone::launch
