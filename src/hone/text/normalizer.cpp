#include "hone/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>

#include "hone/text/unicode.h"

namespace hone::text {
namespace {

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

// Whether normalizing what comes before this decomposed character can never involve it.
bool stands_apart(int32_t character) {
  const bool hangul_vowel_or_final = character >= 0x1161 && character <= 0x11C2;
  const utf8proc_property_t* property = utf8proc_get_property(character);
  return property->combining_class == 0 && !property->comb_issecond && !hangul_vowel_or_final;
}

// Reads the shortest run at `position` that can be normalized alone, and gives it decomposed.
void decompose_run(std::string_view text, size_t& position, bool compatibility,
                   std::vector<int32_t>& run) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  run.clear();
  while (position < text.size()) {
    std::array<int32_t, 18> parts{};  // The longest decomposition, that of U+FDFA.
    size_t next = position;
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(next_character(text, next)),
                                               parts.data(), parts.size(), options, nullptr);
    if (!run.empty() && stands_apart(parts[0])) break;
    run.insert(run.end(), parts.begin(), parts.begin() + count);
    position = next;
  }
  // utf8proc's own reordering of marks takes quadratic time.
  for (auto first = run.begin(); first != run.end();) {
    const auto last = std::ranges::find(first, run.end(), 0, combining_class);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last == run.end() ? last : last + 1;
  }
}

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

}  // namespace

NormalizedText::NormalizedText(std::string_view source, std::span<const Normalizer> normalizers)
    : source_(source) {
  for (const Normalizer normalizer : normalizers) apply(normalizer);
}

void NormalizedText::apply(Normalizer normalizer) {
  const std::string_view input = text();
  std::string output;
  std::vector<Change> changes;
  std::vector<int32_t> run;
  std::string replacement;
  size_t copied = 0;
  for (size_t at = 0; at < input.size();) {
    if (is_ascii(input[at]) && (at + 1 == input.size() || is_ascii(input[at + 1]))) {
      ++at;
      continue;
    }
    const size_t start = at;
    decompose_run(input, at, normalizer.compatibility, run);
    if (normalizer.compose) {
      constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), kOptions));
    }
    replacement.clear();
    for (const int32_t character : run) append_character(replacement, character);
    if (replacement == input.substr(start, at - start)) continue;
    output += input.substr(copied, start - copied);
    changes.push_back({{start, at}, {output.size(), output.size() + replacement.size()}});
    output += replacement;
    copied = at;
  }
  if (changes.empty()) return;
  output += input.substr(copied);
  text_ = std::move(output);
  changes_.push_back(std::move(changes));
}

ByteRange NormalizedText::source_range(ByteRange range) const {
  for (const std::vector<Change>& changes : std::views::reverse(changes_)) {
    // A position inside a change moves outwards, to that side of what was there before.
    const auto undo = [&](size_t position, size_t ByteRange::* side) {
      const auto next = std::ranges::partition_point(
          changes, [&](const Change& change) { return change.after.begin < position; });
      if (next == changes.begin()) return position;
      const Change& last = *(next - 1);
      return position < last.after.end ? last.before.*side
                                       : last.before.end + (position - last.after.end);
    };
    range = {undo(range.begin, &ByteRange::begin), undo(range.end, &ByteRange::end)};
  }
  return range;
}

}  // namespace hone::text
