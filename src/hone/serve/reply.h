#pragma once

#include <nlohmann/json.hpp>

#include "hone/serve/transcript.h"

namespace hone::serve {

// Puts the pieces of an order's answers into OpenAI's objects: chunk by chunk, or all in one.
class Reply {
 public:
  // It must outlive the reply.
  explicit Reply(const Order& order);

  // Gives the chunks to send, if the order streams.
  std::vector<Json> add(const Piece& piece);
  bool is_complete() const { return finished_ == order_.answers(); }
  int64_t tokens() const { return tokens_; }

  Json whole() const;
  Json usage_chunk() const;

 private:
  Json envelope(Json choices) const;
  Json choice(const Piece& piece, Json message) const;
  // `calls` is the number of those before these.
  Json message_of(const text::ReplyParts& parts, int64_t calls) const;
  Json usage() const;

  const Order& order_;
  std::string id_;
  int64_t created_;
  std::vector<Piece> answers_;  // Joined; a stream keeps no text.
  std::vector<bool> has_begun_;
  std::vector<int64_t> calls_;  // Of each answer, so far.
  int64_t cached_tokens_ = 0;
  int64_t finished_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace hone::serve
