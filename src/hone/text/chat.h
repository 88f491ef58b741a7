#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/json.h"
#include "hone/text/tokenizer.h"

// Chats and completions to tokens. `messages` is a list of {role, content, ...} objects. A
// malformed one, or a chat that the template rejects, is an InputError without a location: the
// caller knows the file and line. Every function is safe to call from many threads.
namespace hone::text {

struct ChatOptions {
  bool add_generation_prompt = false;  // End with the header of the assistant's next turn.
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // An object of further names, such as `enable_thinking`.
};

struct TrainingOptions {
  const Json* tools = nullptr;
  size_t first_scored_message = 0;  // Assistant turns before this index are only context.
};

struct ScoredTokens {
  std::vector<int32_t> tokens;
  std::vector<uint8_t> scored;  // 1 where that token is a target; not shifted.
};

// The text and the ids that transformers' apply_chat_template gives.
std::string render_chat(const Tokenizer& tokenizer, const Json& messages,
                        const ChatOptions& options = {});
std::vector<int32_t> encode_chat(const Tokenizer& tokenizer, const Json& messages,
                                 const ChatOptions& options = {});

// The ids of encode_chat, with each assistant turn scored from after its header up to and including
// its end-of-turn token.
ScoredTokens encode_for_training(const Tokenizer& tokenizer, const Json& messages,
                                 const TrainingOptions& options = {});

// Both strings tokenised as one, ending in exactly one EOS. Every token that holds a byte of the
// completion is scored, and so is the EOS.
ScoredTokens encode_completion(const Tokenizer& tokenizer, std::string_view prompt,
                               std::string_view completion, bool add_eos = true);

// Where a text brings its own BOS, the tokenizer's would be a second.
void drop_second_bos(const Tokenizer& tokenizer, std::vector<int32_t>& ids);

// The token with which the chat template closes an assistant's turn, if it has such a token.
std::optional<int32_t> end_of_turn_id(const Tokenizer& tokenizer);

}  // namespace hone::text
