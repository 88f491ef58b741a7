#include "hone/text/unigram.h"

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {

Unigram::Unigram(Vocabulary tokens, std::vector<double> scores, Fallback fallback)
    : WordModel(std::move(tokens), fallback), scores_(std::move(scores)) {
  constexpr double kUnknownPenalty = 10;  // SentencePiece's.
  constexpr size_t kLongestToken = 2048;  // Its 512 characters; time grows with the square of it.
  if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  for (int32_t id = 0; id < vocabulary().id_limit(); ++id) {
    longest_ = std::max(longest_, vocabulary().token(id).size());
  }
  if (longest_ > kLongestToken) throw InputError("a token is longer than {} bytes", kLongestToken);
}

void Unigram::encode_afresh(std::string_view word, std::vector<Piece>& pieces) const {
  // The best way to reach each byte.
  struct Path {
    double score = 0;
    std::optional<uint32_t> start;  // Of its last token.
    std::optional<int32_t> id;
  };
  std::vector<Path> best(word.size() + 1);
  for (size_t start = 0; start < word.size(); next_character(word, start)) {
    for (size_t end = start; end < word.size() && end - start < longest_;) {
      const bool is_one_character = end == start;
      next_character(word, end);
      const std::optional<int32_t> id = vocabulary().find(word.substr(start, end - start));
      if (!id && !is_one_character) continue;
      const double score = best[start].score + (id ? scores_[*id] : unknown_score_);
      if (!best[end].start || score > best[end].score) best[end] = {score, start, id};
    }
  }

  std::vector<uint32_t> ends;
  for (uint32_t end = word.size(); end > 0; end = *best[end].start) ends.push_back(end);
  for (const uint32_t end : ends | std::views::reverse) {
    const auto& [score, start, id] = best[end];
    if (id) {
      pieces.push_back({*id, end});
    } else {
      fall_back(word.substr(*start, end - *start), *start, pieces);
    }
  }
}

}  // namespace hone::text
