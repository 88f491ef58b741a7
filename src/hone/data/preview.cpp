#include "hone/data/preview.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "hone/data/permutation.h"
#include "hone/text/unicode.h"

namespace hone::data {
namespace {

std::string spell_controls(std::string_view source) {
  std::string shown;
  for (size_t i = 0; i < source.size();) {
    const char32_t character = text::next_character(source, i);
    const bool control = character < 0x20 || (character >= 0x7F && character < 0xA0);
    if (control && character != '\n' && character != '\t') {
      shown += fmt::format("\\x{:02x}", static_cast<uint32_t>(character));
    } else {
      text::append_character(shown, character);
    }
  }
  return shown;
}

std::string spell(std::span<const int32_t> ids, const text::Tokenizer* tokenizer) {
  std::string shown;
  for (const int32_t id : ids) {
    if (tokenizer == nullptr) {
      shown += fmt::format("{}{}", shown.empty() ? "" : " ", id);
    } else if (const std::string_view token = tokenizer->token_text(id); !token.empty()) {
      shown += token;
    } else {
      shown += fmt::format("<{}>", id);
    }
  }
  return spell_controls(text::repair_utf8(shown));
}

}  // namespace

std::string render(const Example& row, const text::Tokenizer* tokenizer, bool colour) {
  const auto is_scored = [&](int64_t i) { return row.labels[i] != kUnscored; };
  const auto is_border = [&](int64_t i) { return std::ranges::binary_search(row.borders, i); };
  std::string shown = row.borders.empty() ? "" : "▶ ";
  for (int64_t begin = 0, end = 0; begin < row.size(); begin = end) {
    end = begin + 1;
    while (end < row.size() && is_scored(end) == is_scored(begin) && !is_border(end)) ++end;
    if (is_border(begin)) {
      shown += "\n▶ ";
    } else if (begin > 0 && tokenizer == nullptr) {
      shown += ' ';
    }
    const std::string run = spell(std::span(row.tokens).subspan(begin, end - begin), tokenizer);
    if (!is_scored(begin)) {
      shown += run;
    } else {
      shown += colour ? "\x1b[32m⟦" + run + "⟧\x1b[0m" : "⟦" + run + "⟧";
    }
  }
  return shown;
}

Lengths typical_lengths(const Dataset& dataset) {
  constexpr int64_t kSample = 10'000;
  if (dataset.size() == 0) return {};
  const Permutation order(dataset.size(), Random(0));
  std::vector<int64_t> lengths(std::min(dataset.size(), kSample));
  for (int64_t i = 0; i < std::ssize(lengths); ++i) lengths[i] = dataset.measure(order(i)).tokens;
  std::ranges::sort(lengths);
  const auto percentile = [&](size_t share) { return lengths[(lengths.size() * share - 1) / 100]; };
  return {percentile(50), percentile(95)};
}

}  // namespace hone::data
