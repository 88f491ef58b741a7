#include "hone/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>
#include <utility>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

// NFKC makes U+FDFA 11 times as long. Replacements that feed each other would know no bound.
constexpr size_t kMaxGrowth = 32;
constexpr size_t kShortestCounted = 8;  // Leaves room to put something before a short text.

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

size_t grapheme_end(std::string_view text, size_t position) {
  int32_t state = 0;
  auto last = static_cast<int32_t>(next_character(text, position));
  for (size_t next = position; next < text.size(); position = next) {
    const auto character = static_cast<int32_t>(next_character(text, next));
    if (utf8proc_grapheme_break_stateful(std::exchange(last, character), character, &state)) break;
  }
  return position;
}

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

}  // namespace

// Makes one normalizer's changes, from left to right.
class NormalizedText::Editor {
 public:
  Editor(std::string_view input, size_t max_bytes) : input_(input), max_bytes_(max_bytes) {}

  void apply(UnicodeForm form) {
    std::vector<int32_t> run;
    std::string replacement;
    for (size_t at = 0; at < input_.size();) {
      if (is_ascii(input_[at]) && (at + 1 == input_.size() || is_ascii(input_[at + 1]))) {
        ++at;
        continue;
      }
      const size_t start = at;
      decompose_run(input_, at, form.compatibility, run);
      if (form.compose) {
        constexpr auto kOptions =
            static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), kOptions));
      }
      replacement.clear();
      for (const int32_t character : run) append_character(replacement, character);
      replace({start, at}, replacement);
    }
  }

  void apply(const Replace& rule) {
    for (size_t at = 0; at < input_.size();) {
      const std::optional<ByteRange> match = rule.pattern.find(input_, at);
      if (!match) break;
      if (match->begin == match->end) throw InputError("a Replace pattern matches no text at all");
      replace(*match, rule.content);
      at = match->end;
    }
  }

  void apply(const Prepend& rule) {
    if (!input_.empty()) replace({0, 0}, rule.content);
  }

  // As `tokenizers` applies it: to a short grapheme as a whole, or else to each character.
  void apply(const CharacterMap& map) {
    const auto try_rule = [&](size_t begin, size_t end) {
      const auto found = map.find(input_.substr(begin, end - begin));
      if (found) replace({begin, end}, *found);
      return found.has_value();
    };
    for (size_t at = 0; at < input_.size();) {
      const size_t end = grapheme_end(input_, at);
      if (end - at < 6 && try_rule(at, end)) at = end;
      while (at < end) {
        const size_t start = at;
        next_character(input_, at);
        try_rule(start, at);
      }
    }
  }

  void commit_to(NormalizedText& text) {
    if (changes_.empty()) return;
    output_ += input_.substr(copied_);
    text.text_ = std::move(output_);
    text.changes_.push_back(std::move(changes_));
  }

 private:
  void replace(ByteRange range, std::string_view replacement) {
    if (replacement == input_.substr(range.begin, range.end - range.begin)) return;
    if (output_.size() + (range.begin - copied_) + replacement.size() > max_bytes_) {
      throw InputError(
          "the normalizers make a text more than {} times as long; correct them in tokenizer.json",
          kMaxGrowth);
    }
    output_ += input_.substr(copied_, range.begin - copied_);
    changes_.push_back({range, {output_.size(), output_.size() + replacement.size()}});
    output_ += replacement;
    copied_ = range.end;
  }

  std::string_view input_;
  size_t max_bytes_;
  std::string output_;
  std::vector<Change> changes_;
  size_t copied_ = 0;
};

NormalizedText::NormalizedText(std::string_view source, std::span<const Normalizer> normalizers,
                               bool continues)
    : source_(source) {
  for (const Normalizer& normalizer : normalizers) {
    if (continues && std::holds_alternative<Prepend>(normalizer)) continue;
    Editor editor(text(), kMaxGrowth * std::max(source.size(), kShortestCounted));
    std::visit([&](const auto& step) { editor.apply(step); }, normalizer);
    editor.commit_to(*this);
  }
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
