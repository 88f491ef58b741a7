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

}  // namespace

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

Transcript::Transcript(const Order& order, int64_t choice)
    : order_(order),
      choice_(choice),
      request_(order.requests[choice / order.requests.front().samples]),
      decoder_(order.offer->tokenizer) {
  const text::Tokenizer& tokenizer = order.offer->tokenizer;
  const Guidance& guidance = order.guidance;
  if (guidance.grammar) cursor_ = {guidance.grammar.get(), choice, guidance.grammar->first_mask};
  if (const auto id = guidance.call_token) {
    char& bits = cursor_.mask.at(*id / 8);
    bits = static_cast<char>(bits | 1 << (*id % 8));
  }
  if (order.is_chat) {
    parser_.emplace(order.offer->format, guidance.may_call ? guidance.tools : Json(),
                    text::end_of_prompt(tokenizer, request_.prompt), guidance.expect);
    return;
  }
  // A completion continues its prompt, so its first word keeps the space before it.
  for (const int32_t id : request_.prompt) {
    if (order.scores_prompts()) prompt_scores_.push_back({{id, NAN}, {}, characters_});
    const std::string text = tokenizer.is_control(id) ? "" : decoder_.push(id);
    characters_ += count_characters(text);
    if (order.echoes) echo_ += text;
  }
}

void Transcript::add_prompt_score(int64_t position, const ScoredToken& score) {
  prompt_scores_.at(position).chosen = score.chosen;
  prompt_scores_.at(position).likeliest = score.likeliest;
}

void Transcript::follow_grammar(int32_t id) {
  if (!is_bound()) return;
  if (std::exchange(is_at_start_, false) && id == order_.guidance.call_token) {
    cursor_ = {};
  } else {
    cursor_.unread.push_back(id);
  }
}

void Transcript::add_text(Piece& piece, const std::string& text, bool is_last) {
  if (!parser_) {
    piece.parts.content += text;
    return;
  }
  piece.parts = parser_->push(text);
  if (is_last) piece.parts.append(parser_->finish());
  Json& calls = piece.parts.calls;
  if (order_.guidance.calls_once && calls.size() > 1) calls.erase(calls.begin() + 1, calls.end());
  calls_ += std::ssize(calls);
}

Piece Transcript::follow(const generate::Engine::Progress& progress) {
  const generate::Completion& answer = progress.answer;
  const Offer& offer = *order_.offer;
  Piece piece{choice_, {.content = std::exchange(echo_, {})}, std::exchange(prompt_scores_, {})};
  if (order_.only_echoes) {
    piece.finish_reason = "length";
    return piece;
  }
  const int32_t id = answer.tokens.back();
  const bool is_stop_token = answer.ending == generate::Ending::kStopToken;
  // Whoever scores a prompt counts on one token after it.
  if (order_.top_logprobs && (!is_stop_token || order_.scores_prompts()))
    piece.scores.emplace_back(score_token(progress.logits, id, *order_.top_logprobs)).offset =
        characters_;
  if (!progress.has_ended) follow_grammar(id);
  const bool is_marker = parser_ && offer.format.is_marker(offer.tokenizer.token_text(id));
  if (!is_stop_token && (is_marker || !offer.tokenizer.is_control(id))) {
    const std::string text = decoder_.push(id);
    characters_ += count_characters(text);
    held_ += text;
  }
  if (progress.has_ended) held_ += decoder_.finish();

  size_t first_stop = std::string::npos;
  for (const std::string& stop : request_.stop_strings)
    first_stop = std::min(first_stop, held_.find(stop));
  const bool is_last = first_stop != std::string::npos || progress.has_ended;
  add_text(piece, is_last ? held_.substr(0, first_stop) : release(), is_last);
  const bool has_called_enough = order_.guidance.calls_once && calls_ > 0;
  if (!is_last && !has_called_enough) return piece;
  cursor_ = {};
  piece.finish_reason = calls_ > 0 ? "tool_calls" : "stop";
  if (progress.has_ended && first_stop == std::string::npos && answer.is_cut_off())
    piece.finish_reason = "length";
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
