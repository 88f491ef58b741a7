#include "hone/tasks/rewards/math.h"

#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "hone/base/strings.h"
#include "hone/text/pattern.h"

namespace hone::tasks {
namespace {

constexpr size_t kLongestAnswer = 1000;

std::optional<std::string_view> last_between(std::string_view text, std::string_view start,
                                             std::string_view end) {
  std::optional<std::string_view> last;
  for (size_t at = text.find(start); at != std::string_view::npos; at = text.find(start, at)) {
    const size_t first = at + start.size();
    at = text.find(end, first + 1);
    if (at != std::string_view::npos) last = text.substr(first, at - first);
  }
  return last;
}

std::optional<std::string_view> last_boxed(std::string_view text) {
  constexpr std::string_view kBox = "\\boxed{";
  const size_t at = text.rfind(kBox);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + kBox.size());
  for (size_t i = 0, depth = 1; i < text.size(); ++i) {
    if (text[i] == '{') ++depth;
    if (text[i] == '}' && --depth == 0) return text.substr(0, i);
  }
  return std::nullopt;
}

std::string without(const text::Pattern& pattern, std::string_view text) {
  std::string rest;
  size_t at = 0;
  for (; const auto match = pattern.find(text, at); at = match->end)
    rest += text.substr(at, match->begin - at);
  return rest.append(text.substr(at));
}

// What follows the last equals sign, without what only decorates it.
std::string normalized(std::string_view answer) {
  static const text::Pattern decoration = text::Pattern::perl(
      R"(\\?[$%]|\\(?:left|right|[!,; ])|(?<=\\)[dt](?=frac)|\^\{?\\circ\}?|\s|\.$)"
      R"(|(?<=\d)(?:,|\{,\})(?=\d{3}(?!\d)))");
  // Words after a number are its unit.
  static const text::Pattern unit = text::Pattern::perl(
      R"((?<=[\d}])(?:\s*\\text\{[^{}]*\}|(?:\s+(?!(?:[mb]|tr)illion|thousand|hundred|pi\b)\p{L}{2,})+)\.?\s*$)");
  return without(decoration, without(unit, trim(answer.substr(answer.rfind('=') + 1))));
}

std::optional<double> value_of(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto read = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
  return read.ec == std::errc() && read.ptr == end ? std::optional(value) : std::nullopt;
}

// Of a number, a/b or \frac{a}{b}.
std::optional<double> quotient_in(std::string_view text) {
  constexpr std::string_view kFraction = "\\frac{";
  const bool is_negated = text.starts_with('-');
  if (is_negated) text.remove_prefix(1);
  const bool is_latex = text.starts_with(kFraction) && text.ends_with('}');
  if (is_latex) text = text.substr(kFraction.size(), text.size() - kFraction.size() - 1);
  const std::string_view bar = is_latex ? "}{" : "/";
  const size_t at = text.find(bar);
  const auto top = value_of(text.substr(0, at));
  const auto bottom = at == std::string_view::npos ? 1.0 : value_of(text.substr(at + bar.size()));
  if (!top || !bottom || !std::isfinite(*top / *bottom)) return std::nullopt;
  return (is_negated ? -*top : *top) / *bottom;
}

}  // namespace

bool has_right_answer(std::string_view text, std::string_view right, std::string_view start_tag,
                      std::string_view end_tag) {
  const auto tagged = last_between(text, start_tag, end_tag);
  const auto boxed = last_boxed(tagged.value_or(text));
  const auto answer = boxed ? boxed : tagged;
  if (!answer || answer->size() > kLongestAnswer) return false;
  const std::string given = normalized(*answer);
  const std::string wanted =
      normalized(last_boxed(right).value_or(right).substr(0, kLongestAnswer));
  const auto guess = quotient_in(given);
  const auto truth = quotient_in(wanted);
  // To six decimals, so that 0.333333 is a third.
  return guess && truth ? std::abs(*guess - *truth) < 5e-7 : !given.empty() && given == wanted;
}

}  // namespace hone::tasks
