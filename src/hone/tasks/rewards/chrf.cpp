#include "hone/tasks/rewards/chrf.h"

#include <string>
#include <unordered_map>

#include "hone/text/jinja/strings.h"
#include "hone/text/unicode.h"

namespace hone::tasks {
namespace {

std::u32string characters_without_spaces(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t character = text::next_character(text, at);
    if (!text::jinja::strip(text.substr(start, at - start)).empty()) characters += character;
  }
  return characters;
}

double shared_grams(std::u32string_view text, std::u32string_view reference, size_t n) {
  std::unordered_map<std::u32string_view, int> unmatched;
  for (size_t i = 0; i + n <= reference.size(); ++i) ++unmatched[reference.substr(i, n)];
  double shared = 0;
  for (size_t i = 0; i + n <= text.size(); ++i)
    shared += unmatched[text.substr(i, n)]-- > 0 ? 1 : 0;
  return shared;
}

}  // namespace

double chrf(std::string_view text, std::string_view reference) {
  constexpr size_t kLongestGram = 6;
  constexpr double kBetaSquared = 4;
  const std::u32string own = characters_without_spaces(text);
  const std::u32string right = characters_without_spaces(reference);
  const size_t orders = std::min({kLongestGram, own.size(), right.size()});
  double precision = 0;
  double recall = 0;
  for (size_t n = 1; n <= orders; ++n) {
    const double shared = shared_grams(own, right, n);
    precision += shared / (own.size() - n + 1);
    recall += shared / (right.size() - n + 1);
  }
  if (precision == 0) return 0;
  return (1 + kBetaSquared) * precision * recall / (kBetaSquared * precision + recall) / orders;
}

}  // namespace hone::tasks
