#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.h"
#include "hone/text/tokenizer.h"

// What a user asks of a model, in the form in which its tokenizer's prompting() says that it was
// trained. Errors are without a location.
namespace hone::data {

// Whether the model learned from single prompts, without a chat template.
bool takes_plain_prompts(const text::Tokenizer& tokenizer);

// With `system` in place of the run's own system message; an empty one means none.
text::Tokenizer with_system(const text::Tokenizer& tokenizer,
                            const std::optional<std::string>& system);

// `asked` is a user's message or a list of messages. The rest goes to the chat template.
std::vector<int32_t> encode_prompt(const text::Tokenizer& tokenizer, const Json& asked,
                                   const Json* variables = nullptr, const Json* tools = nullptr);

// A text for the model to continue.
std::vector<int32_t> encode_raw_prompt(const text::Tokenizer& tokenizer, const std::string& text);

}  // namespace hone::data
