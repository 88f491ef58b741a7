#include "hone/generate/generate.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/generate/engine.h"
#include "hone/text/chat.h"

namespace hone::generate {

const char* name_of(Ending ending) {
  constexpr std::array kNames = {"stop_token", "max_tokens", "last_position", "stop_string"};
  return kNames.at(static_cast<size_t>(ending));
}

std::string Completion::text(const text::Tokenizer& tokenizer) const {
  const size_t spoken = tokens.size() - (ending == Ending::kStopToken ? 1 : 0);
  return tokenizer.decode(std::span(tokens).first(spoken), /*skip_special=*/true);
}

void check_prompt(const std::vector<int32_t>& prompt, const model::Architecture& architecture,
                  int64_t room) {
  if (prompt.empty()) throw InputError("the prompt has no tokens; give some text");
  if (std::ssize(prompt) + room > architecture.max_positions) {
    throw InputError("the prompt has {} tokens, but the model has {} positions; shorten it",
                     prompt.size(), architecture.max_positions);
  }
  if (const int32_t id = std::ranges::max(prompt); id >= architecture.vocab_size) {
    throw InputError("the prompt has token {}, but the model has {} tokens; use its own tokenizer",
                     id, architecture.vocab_size);
  }
}

std::vector<int32_t> encode_prompt(const text::Tokenizer& tokenizer, const std::string& prompt,
                                   bool raw, const std::string& system, const Json* variables) {
  if (raw || !tokenizer.has_chat_template()) {
    if (!system.empty()) {
      throw InputError("--system: the model has no chat template; put the text in --prompt");
    }
    std::vector<int32_t> ids = tokenizer.encode(prompt);
    text::drop_second_bos(tokenizer, ids);
    // Models learn to start a document after the token that ended the one before.
    const auto start = tokenizer.bos_id() ? tokenizer.bos_id() : tokenizer.eos_id();
    if (ids.empty() && start) ids.push_back(*start);
    return ids;
  }
  Json messages = Json::array();
  if (!system.empty()) messages.push_back({{"role", "system"}, {"content", system}});
  messages.push_back({{"role", "user"}, {"content", prompt}});
  return text::encode_chat(tokenizer, messages,
                           {.add_generation_prompt = true, .variables = variables});
}

Completion complete(const model::Decoder& decoder, const ops::Context& context,
                    const Request& request, const std::function<void(int32_t)>& on_token) {
  return Engine(decoder, context, {}).complete(request, on_token);
}

}  // namespace hone::generate
