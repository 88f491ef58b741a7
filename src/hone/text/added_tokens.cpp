#include "hone/text/added_tokens.h"

#include <algorithm>
#include <span>

#include "hone/text/pattern.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

bool is_word_character(char32_t character) {
  static const Pattern kWord(R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉])");
  return kWord.find(to_utf8(character), 0).has_value();
}

bool touches_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word_character(previous_character(text, range.begin))) ||
         (range.end < text.size() && is_word_character(next_character(text, range.end)));
}

// Widens the range over the white space that the token swallows, but not to before `from`.
ByteRange with_stripped_space(const AddedToken& token, std::string_view text, size_t from,
                              ByteRange range) {
  for (size_t at = range.begin; token.lstrip && at > from; range.begin = at) {
    if (!is_white_space(previous_character(text, at))) break;
  }
  for (size_t at = range.end; token.rstrip && at < text.size(); range.end = at) {
    if (!is_white_space(next_character(text, at))) break;
  }
  return range;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokenFinder::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    candidates = std::ranges::equal_range(
        candidates, int{static_cast<uint8_t>(text[depth])}, {}, [&](const AddedToken& token) {
          return depth < token.content.size() ? static_cast<uint8_t>(token.content[depth]) : -1;
        });
    if (!candidates.empty() && candidates[0].content.size() == depth + 1) {
      longest = candidates.data();
    }
  }
  return longest;
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::find(std::string_view text,
                                                              size_t from) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t at = from; at < text.size(); ++at) {
    if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
    const AddedToken* token = longest_prefix(text.substr(at));
    if (token == nullptr) continue;
    const ByteRange range{at, at + token->content.size()};
    if (!token->single_word || !touches_word(text, range)) {
      return Match{with_stripped_space(*token, text, from, range), token->id};
    }
    at = range.end - 1;
  }
  return std::nullopt;
}

}  // namespace hone::text
