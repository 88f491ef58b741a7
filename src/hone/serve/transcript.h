#pragma once

#include <string>
#include <vector>

#include "hone/generate/engine.h"
#include "hone/serve/order.h"

namespace hone::serve {

struct TokenScore {
  int32_t id = 0;
  float log_probability = 0;  // The model's own, before penalties and sampling.
};

struct ScoredToken {
  TokenScore chosen;
  std::vector<TokenScore> likeliest;
  int64_t offset = 0;  // In characters, from the start of the prompt.
};

ScoredToken score_token(std::span<const float> logits, int32_t id, int64_t top);

// What one more token adds to an answer.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Piece {
  int64_t choice = 0;
  text::ReplyParts parts;
  std::vector<ScoredToken> scores;
  const char* finish_reason = nullptr;  // Set in the last one.
  int64_t cached_tokens = 0;            // Of the prompt; set in one piece for each.
};

// Turns the tokens of one answer into what a client may see: whole characters, nothing of a stop
// text, and in a chat the reasoning and the calls apart.
class Transcript {
 public:
  // The order must outlive it.
  Transcript(const Order& order, int64_t choice);

  // Under Order::scores_prompts(), before the first token.
  void add_prompt_score(int64_t position, const ScoredToken& score);
  Piece follow(const generate::Engine::Progress& progress);

  // As Engine::Listener has it.
  std::string_view allowed() const { return is_bound() ? cursor_.mask : std::string_view(); }
  // Null unless its mask is out of date.
  Grammars::Cursor* stale_cursor() { return cursor_.unread.empty() ? nullptr : &cursor_; }

 private:
  // A grammar starts after the reasoning that the prompt has opened.
  bool is_bound() const {
    return cursor_.grammar != nullptr && !(parser_ && parser_->is_reasoning());
  }
  void follow_grammar(int32_t id);
  void add_text(Piece& piece, const std::string& text, bool is_last);
  // Takes from held_ what cannot be the start of a stop text.
  std::string release();

  const Order& order_;
  int64_t choice_;
  const generate::Request& request_;
  text::StreamDecoder decoder_;
  std::optional<text::ReplyParser> parser_;
  Grammars::Cursor cursor_;
  bool is_at_start_ = true;  // Of the grammar.
  int64_t calls_ = 0;
  std::string echo_;
  std::vector<ScoredToken> prompt_scores_;
  std::string held_;
  int64_t characters_ = 0;
};

}  // namespace hone::serve
