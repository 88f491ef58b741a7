#include "hone/text/chat.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/text/chat_template.h"

namespace hone::text {
namespace {

using jinja::Value;

void check_message(const Json& message, size_t number) {
  if (!message.is_object()) {
    throw InputError("message {} is a JSON {}; give an object with `role` and `content`", number,
                     message.type_name());
  }
  const auto role = message.find("role");
  if (role == message.end() || !role->is_string()) {
    throw InputError(R"(message {} needs a `role`, such as "user" or "assistant")", number);
  }
  // A template would pass such a turn on or drop it, and nothing in it would be scored.
  const auto& name = role->get_ref<const std::string&>();
  if (const std::string plain = lowercase(trim(name));
      plain != name && (plain == "assistant" || plain == "user" || plain == "system")) {
    throw InputError("message {} has the role {:?}; write {:?}", number, name, plain);
  }
  const auto content = message.find("content");
  if (content == message.end() || content->is_null()) {
    const auto calls = message.find("tool_calls");
    if (calls != message.end() && !calls->empty()) return;
    throw InputError("message {} has no `content`; give its text", number);
  }
  if (!content->is_string() && !content->is_array() && name != "tool" && name != "ipython") {
    throw InputError("the `content` of message {} is a JSON {}; give a string", number,
                     content->type_name());
  }
}

std::vector<Value> read_messages(const Json& messages) {
  if (!messages.is_array()) {
    throw InputError(
        R"(the chat is a JSON {}; give a list such as [{{"role": "user", "content": "Hi"}}])",
        messages.type_name());
  }
  if (messages.empty()) throw InputError("the chat is empty; give at least one message");
  std::vector<Value> values;
  values.reserve(messages.size());
  for (const Json& message : messages) {
    check_message(message, values.size() + 1);
    values.push_back(Value::from_json(message, std::ssize(values)));
  }
  return values;
}

Value read_tools(const Json* tools) {
  if (tools == nullptr || tools->is_null()) return Value(jinja::None{});
  if (!tools->is_array() || !std::ranges::all_of(*tools, &Json::is_object)) {
    throw InputError("`tools` is not a list of objects; give each tool's JSON schema");
  }
  return Value::from_json(*tools);
}

// Scores each token that holds a byte of one of `ranges`.
ScoredTokens score(Encoding encoding, std::vector<ByteRange> ranges) {
  std::erase_if(ranges, [](ByteRange range) { return range.begin == range.end; });
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  ScoredTokens result{std::move(encoding.ids), {}};
  result.scored.reserve(result.tokens.size() + 1);
  auto range = ranges.begin();
  for (const ByteRange token : encoding.offsets) {
    while (range != ranges.end() && range->end <= token.begin) ++range;
    // A space that the tokenizer inserts belongs to the byte that follows it.
    const size_t end = std::max(token.end, token.begin + 1);
    result.scored.push_back(range != ranges.end() && range->begin < end ? 1 : 0);
  }
  return result;
}

}  // namespace

std::string render_chat(const Tokenizer& tokenizer, const Json& messages,
                        const ChatOptions& options) {
  const ChatTemplate& chat = tokenizer.chat_template();
  return chat
      .render(read_messages(messages), read_tools(options.tools), options.add_generation_prompt,
              options.variables)
      .text;
}

// The template writes every special token that it wants, so the tokenizer adds none.
std::vector<int32_t> encode_chat(const Tokenizer& tokenizer, const Json& messages,
                                 const ChatOptions& options) {
  return tokenizer.encode(render_chat(tokenizer, messages, options), false);
}

ScoredTokens encode_for_training(const Tokenizer& tokenizer, const Json& messages,
                                 const TrainingOptions& options) {
  const ChatTemplate& chat = tokenizer.chat_template();
  const std::vector<Value> values = read_messages(messages);
  const Value tools = read_tools(options.tools);
  const RenderChat render = [&](std::span<const Value> some, bool add_generation_prompt) {
    return chat.render(some, tools, add_generation_prompt);
  };
  const jinja::Rendering whole = render(values, false);
  return score(tokenizer.encode_with_offsets(whole.text, false),
               find_replies(chat.layout(tokenizer, tools), render, values,
                            options.first_scored_message, whole));
}

ScoredTokens encode_completion(const Tokenizer& tokenizer, std::string_view prompt,
                               std::string_view completion, bool add_eos) {
  const std::optional<int32_t> eos = tokenizer.eos_id();
  if (!eos && add_eos) {
    throw InputError(
        "the tokenizer has no token to end a completion with; set `eos_token` in its "
        "tokenizer_config.json");
  }
  const std::string text = std::string(prompt).append(completion);
  Encoding encoding = tokenizer.encode_with_offsets(text);
  std::vector<int32_t>& ids = encoding.ids;
  // The text may bring its own BOS and EOS.
  if (ids.size() > 1 && encoding.offsets[0].end == 0 && ids[0] == tokenizer.bos_id() &&
      ids[1] == ids[0]) {
    ids.erase(ids.begin());
    encoding.offsets.erase(encoding.offsets.begin());
  }
  while (add_eos && !ids.empty() && ids.back() == *eos && encoding.offsets.back().end > 0) {
    ids.pop_back();
    encoding.offsets.pop_back();
  }
  const bool has_added_bos =
      !ids.empty() && ids[0] == tokenizer.bos_id() && encoding.offsets[0].end == 0;
  ScoredTokens result = score(std::move(encoding), {{prompt.size(), text.size()}});
  if (has_added_bos) result.scored[0] = 0;
  if (!add_eos) return result;
  result.tokens.push_back(*eos);
  result.scored.push_back(1);
  return result;
}

void drop_second_bos(const Tokenizer& tokenizer, std::vector<int32_t>& ids) {
  if (ids.size() > 1 && ids[0] == tokenizer.bos_id() && ids[1] == ids[0]) ids.erase(ids.begin());
}

std::optional<int32_t> end_of_turn_id(const Tokenizer& tokenizer) {
  if (!tokenizer.has_chat_template()) return std::nullopt;
  return tokenizer.chat_template().layout(tokenizer, Value(jinja::None{})).end_id;
}

}  // namespace hone::text
