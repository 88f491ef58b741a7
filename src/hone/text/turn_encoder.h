#pragma once

#include "hone/text/chat.h"

namespace hone::text {

// Makes the tokens between a model's replies, so that the replies are never tokenised again.
class TurnEncoder {
 public:
  // A reply ends with one of `stop_ids`.
  TurnEncoder(const Tokenizer& tokenizer, std::vector<int32_t> stop_ids);

  // Text for a message of the two functions below, in which no special token can be spelled.
  std::string literal(std::string_view text) const;

  // As encode_chat(), with a generation prompt.
  std::vector<int32_t> opening(const Json& messages, ChatOptions options) const;
  // What follows a reply: `messages`, and the header of the next reply. Unless the reply
  // `is_closed` by a stop token, the template's comes first. A tool's message needs its `name`.
  std::vector<int32_t> follow_up(Json messages, bool is_closed, ChatOptions options) const;

 private:
  std::vector<int32_t> encode(std::string_view text, bool is_start) const;

  const Tokenizer& tokenizer_;
  std::vector<int32_t> stop_ids_;
  std::vector<std::string> reserved_;  // What literal() breaks up.
};

}  // namespace hone::text
