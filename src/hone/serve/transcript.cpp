#include "hone/serve/transcript.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace hone::serve {
namespace {

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

ScoredToken score_token(std::span<const float> logits, int32_t id, int64_t top) {
  const generate::Choice best = generate::choose(logits, {}, 0);
  const auto score = [&](int32_t token) {
    return TokenScore{token, logits[token] - logits[best.token] + best.log_probability};
  };
  std::vector<int32_t> ids(std::min(top, std::ssize(logits)));
  const auto all = std::views::iota(int32_t{0}, static_cast<int32_t>(logits.size()));
  std::ranges::partial_sort_copy(all, ids, [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  ScoredToken scored{score(id)};
  std::ranges::transform(ids, std::back_inserter(scored.likeliest), score);
  return scored;
}

}  // namespace

Transcript::Transcript(const Order& order, int64_t choice, const text::Tokenizer& tokenizer)
    : order_(order),
      choice_(choice),
      request_(order.requests[choice / order.requests.front().samples]),
      decoder_(tokenizer, /*skip_special=*/true) {
  if (order.is_chat) return;
  // A completion continues its prompt, so its first word keeps the space before it.
  for (const int32_t id : request_.prompt) echo_ += decoder_.push(id);
  characters_ = count_characters(echo_);
  if (!order.echoes) echo_ = {};
}

Piece Transcript::follow(const generate::Engine::Progress& progress) {
  const generate::Completion& answer = progress.answer;
  Piece piece{choice_, std::exchange(echo_, {})};
  if (answer.ending != generate::Ending::kStopToken) {
    const int32_t id = answer.tokens.back();
    if (order_.top_logprobs) {
      piece.scores = {score_token(progress.logits, id, *order_.top_logprobs)};
      piece.scores.back().offset = characters_;
    }
    const std::string text = decoder_.push(id);
    characters_ += count_characters(text);
    held_ += text;
  }
  if (progress.has_ended) held_ += decoder_.finish();

  size_t first_stop = std::string::npos;
  for (const std::string& stop : request_.stop_strings)
    first_stop = std::min(first_stop, held_.find(stop));
  if (first_stop == std::string::npos && !progress.has_ended) {
    piece.text += release();
    return piece;
  }
  piece.text += held_.substr(0, first_stop);
  piece.finish_reason = first_stop == std::string::npos && answer.is_cut_off() ? "length" : "stop";
  return piece;
}

std::string Transcript::release() {
  size_t safe = 0;
  const auto may_start = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(safe));
  };
  while (safe < held_.size() && std::ranges::none_of(request_.stop_strings, may_start)) ++safe;
  std::string text = held_.substr(0, safe);
  held_.erase(0, safe);
  return text;
}

}  // namespace hone::serve
