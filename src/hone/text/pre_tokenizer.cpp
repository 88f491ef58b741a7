#include "hone/text/pre_tokenizer.h"

#include <array>
#include <string>

#include "hone/text/unicode.h"

namespace hone::text {
namespace {

// Calls `visit(range, matched)` for the matches and the gaps between them, in order.
template <class Visit>
void for_each_stretch(const Pattern& pattern, std::string_view text, const Visit& visit) {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const std::optional<ByteRange> match = pattern.find(text, from);
    if (!match) break;
    from = match->end;
    if (match->begin == match->end) {
      if (from < text.size()) next_character(text, from);
      if (match->end == done && done > 0) continue;  // No empty match directly after a match.
    }
    if (match->begin > done) visit(ByteRange{done, match->begin}, false);
    visit(*match, true);
    done = match->end;
  }
  if (done < text.size()) visit(ByteRange{done, text.size()}, false);
}

bool joins(Split::Behavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case Split::Behavior::kContiguous:
      return previous_matched == matched;
    case Split::Behavior::kMergedWithPrevious:
      return !previous_matched && matched;
    case Split::Behavior::kMergedWithNext:
      return previous_matched && !matched;
    default:
      return false;
  }
}

Word part_of(const Word& word, ByteRange range) {
  return {word.text.substr(range.begin, range.end - range.begin), word.own_position_of(range.begin),
          word.inserted > range.begin ? word.inserted - range.begin : 0,
          range.begin == 0 ? word.opens : Word::Opens::kNothing, word.respelling};
}

void respell(const Metaspace& step, const Word& word,
             const std::function<void(const Word&)>& visit) {
  static const Pattern kSpace = Pattern::literal(" ");
  const bool is_due =
      step.prefix == Metaspace::Prefix::kAlways
          ? word.opens != Word::Opens::kContinuation
          : step.prefix == Metaspace::Prefix::kFirst && word.opens == Word::Opens::kText;
  const bool has_mark = word.text.starts_with(' ') || word.text.starts_with(step.mark);
  const std::array<Normalizer, 2> edits = {Replace{kSpace, step.mark},
                                           Prepend{is_due && !has_mark ? step.mark : ""}};
  const NormalizedText text(word.text, edits);
  const Respelling respelling{word, text};
  visit({.text = text.text(), .respelling = &respelling});
}

}  // namespace

void for_each_word(std::span<const PreTokenizer> steps, const Word& whole,
                   const std::function<void(const Word&)>& visit) {
  if (whole.text.empty()) return;
  if (steps.empty()) {
    visit(whole);
    return;
  }
  const auto pass_on = [&](const Word& word) { for_each_word(steps.subspan(1), word, visit); };
  if (const Split* split = std::get_if<Split>(&steps.front())) {
    ByteRange word;
    bool previous_matched = false;
    for_each_stretch(split->pattern, whole.text, [&](ByteRange stretch, bool matched) {
      matched = matched != split->invert;
      if (matched && split->behavior == Split::Behavior::kRemoved) return;
      if (!joins(split->behavior, previous_matched, matched)) {
        pass_on(part_of(whole, word));
        word.begin = stretch.begin;
      }
      word.end = stretch.end;
      previous_matched = matched;
    });
    pass_on(part_of(whole, word));
  } else if (const Metaspace* metaspace = std::get_if<Metaspace>(&steps.front())) {
    respell(*metaspace, whole, pass_on);
  } else if (whole.text.starts_with(' ')) {
    pass_on(whole);
  } else {
    const std::string spaced = std::string(" ").append(whole.text);
    pass_on({spaced, whole.position, whole.inserted + 1, whole.opens, whole.respelling});
  }
}

}  // namespace hone::text
