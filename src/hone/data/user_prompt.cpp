#include "hone/data/user_prompt.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/data/content.h"
#include "hone/data/derive.h"
#include "hone/text/chat.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"

namespace hone::data {
namespace {

std::vector<int32_t> encode_without_template(const text::Tokenizer& tokenizer,
                                             const std::string& message,
                                             const std::string& system) {
  if (tokenizer.prompting().form == text::Prompting::Form::kHeadings)
    return encode_raw_prompt(tokenizer, under_headings(system, message, ""));
  if (!system.empty()) {
    throw InputError("the model {}, so it takes no system message; put that text in the prompt",
                     tokenizer.has_chat_template() ? "was trained without its chat template"
                                                   : "has no chat template");
  }
  return encode_raw_prompt(tokenizer, message);
}

// Also normalises a list of messages.
Json framed(const text::Tokenizer& tokenizer, const Json& prompt) {
  const Derivation derivation(prompt_settings(tokenizer));
  if (prompt.is_string()) return derivation.frame(prompt);
  Json messages = text::normalize_messages(prompt);
  for (Json& message : messages) {
    if (message["role"] == "user") message["content"] = derivation.frame(message["content"]);
  }
  return messages;
}

}  // namespace

bool takes_plain_prompts(const text::Tokenizer& tokenizer) {
  const text::Prompting::Form form = tokenizer.prompting().form;
  return form == text::Prompting::Form::kPlain || form == text::Prompting::Form::kHeadings;
}

text::Tokenizer with_system(const text::Tokenizer& tokenizer,
                            const std::optional<std::string>& system) {
  if (!system) return tokenizer;
  text::Prompting prompting = tokenizer.prompting();
  prompting.system = system->empty() ? std::nullopt : system;
  return tokenizer.with_prompting(std::move(prompting));
}

std::vector<int32_t> encode_prompt(const text::Tokenizer& tokenizer, const Json& asked,
                                   const Json* variables, const Json* tools) {
  const Json prompt = framed(tokenizer, asked);
  const std::string system = tokenizer.prompting().system.value_or("");
  const bool is_plain = takes_plain_prompts(tokenizer) && tools == nullptr;
  if (prompt.is_string() && (is_plain || !tokenizer.has_chat_template()))
    return encode_without_template(tokenizer, prompt, system);
  const Json messages =
      prompt.is_string() ? Json::array({{{"role", "user"}, {"content", prompt}}}) : prompt;
  if (is_plain && !messages.empty() && messages.back()["role"] == "user") {
    if (messages.size() == 1)
      return encode_without_template(tokenizer, messages[0]["content"], system);
    if (messages.size() == 2 && messages[0]["role"] == "system")
      return encode_without_template(tokenizer, messages[1]["content"], messages[0]["content"]);
  }
  if (is_plain && !tokenizer.has_chat_template())
    throw InputError("the model was trained on single prompts; give one message of the user's");
  return text::encode_chat(tokenizer, messages,
                           {.add_generation_prompt = true, .tools = tools, .variables = variables});
}

std::vector<int32_t> encode_raw_prompt(const text::Tokenizer& tokenizer, const std::string& text) {
  const std::optional<int32_t> bos = tokenizer.bos_id();
  const bool is_apart = tokenizer.prompting().tokenize_apart && bos;
  std::vector<int32_t> ids = tokenizer.encode(text, /*add_special_tokens=*/!is_apart);
  if (is_apart) ids.insert(ids.begin(), *bos);
  text::drop_second_bos(tokenizer, ids);
  // Models learn to start a document after the token that ended the one before.
  if (const auto start = bos ? bos : tokenizer.eos_id(); ids.empty() && start)
    ids.push_back(*start);
  return ids;
}

}  // namespace hone::data
