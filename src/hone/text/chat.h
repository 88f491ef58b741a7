#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/json.h"
#include "hone/text/tokenizer.h"

// Chats and completions to tokens. `messages` is a list of {role, content, ...} objects, and gets
// the system message of the tokenizer's prompting() unless it begins with one. A malformed chat, or
// one that the template rejects, is an InputError without a location: the caller knows the file and
// line. Every function is safe to call from many threads.
namespace hone::text {

struct ChatOptions {
  bool add_generation_prompt = false;  // End with the header of the assistant's next turn.
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // An object of further names, such as `enable_thinking`.
};

struct TrainingOptions {
  const Json* tools = nullptr;
  size_t first_scored_message = 0;  // Replies before this index are only context.
  const Json* variables = nullptr;
  bool continues = false;  // The message before the first scored one is the start of that reply.
  bool splits = false;     // See encode_for_training().
};

struct ScoredTokens {
  std::vector<int32_t> tokens;
  std::vector<uint8_t> scored;  // 1 where that token is a target; not shifted.
};

// The text that transformers' apply_chat_template gives for these very messages.
std::string render_chat(const Tokenizer& tokenizer, const Json& messages,
                        const ChatOptions& options = {});

// The ids of a chat in any form that messages.h reads. A part that the template leaves out is an
// InputError, but for reasoning. With a generation prompt, a last message of the assistant's is the
// start of the reply, and stays open.
std::vector<int32_t> encode_chat(const Tokenizer& tokenizer, const Json& messages,
                                 const ChatOptions& options = {});

// The text that those are the ids of.
std::string chat_text(const Tokenizer& tokenizer, const Json& messages, const ChatOptions& options);

// The ids of normalised `messages`, with each reply scored from after its header up to and
// including the token that ends it. Some templates write a reply's reasoning only while no user
// has spoken after it. With `splits`, such a reply is scored in a further row that ends with it.
std::vector<ScoredTokens> encode_for_training(const Tokenizer& tokenizer, const Json& messages,
                                              const TrainingOptions& options = {});

// Both strings tokenised as one, ending in exactly one EOS. Every token that holds a byte of the
// completion is scored, and so is the EOS.
ScoredTokens encode_completion(const Tokenizer& tokenizer, std::string_view prompt,
                               std::string_view completion, bool add_eos = true);

// Where a text brings its own BOS, the tokenizer's would be a second.
void drop_second_bos(const Tokenizer& tokenizer, std::vector<int32_t>& ids);

// The token with which the chat template closes an assistant's turn, if it has such a token.
std::optional<int32_t> end_of_turn_id(const Tokenizer& tokenizer);

// Whether the chat template ends a reply with plain text alone, at which generation cannot stop.
bool leaves_replies_open(const Tokenizer& tokenizer);

// The special tokens that the chat template puts around turns, ascending.
std::vector<int32_t> turn_marker_ids(const Tokenizer& tokenizer);

// Whether the text has been through the chat template already.
bool is_rendered_chat(const Tokenizer& tokenizer, std::string_view text);

// Whether the chat template tells the model which tools there are.
bool writes_tools(const Tokenizer& tokenizer);

}  // namespace hone::text
