#include "hone/text/turn_encoder.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/text/added_tokens.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

// Digits pass through every filter of a template. No start of these is also an end.
constexpr std::string_view kBreak = "9061728354";  // The two sides are tokenised apart.
constexpr const char* kReply = "8172635409";

}  // namespace

TurnEncoder::TurnEncoder(const Tokenizer& tokenizer, std::vector<int32_t> stop_ids)
    : tokenizer_(tokenizer), stop_ids_(std::move(stop_ids)), reserved_{std::string(kBreak)} {
  if (const auto end = end_of_turn_id(tokenizer)) stop_ids_.push_back(*end);
  for (const AddedToken& token : tokenizer.added_tokens()) {
    // Tags such as </tool_response> are seldom marked as special.
    if (token.special || token.content.starts_with('<') || token.content.starts_with('['))
      reserved_.push_back(token.content);
  }
}

std::string TurnEncoder::literal(std::string_view text) const {
  std::vector<size_t> breaks;
  for (const std::string& token : reserved_) {
    for (size_t at = text.find(token); at != std::string::npos; at = text.find(token, at)) {
      next_character(text, at);
      breaks.push_back(at);
    }
  }
  std::ranges::sort(breaks);
  std::string broken;
  size_t done = 0;
  for (const size_t at : breaks) {
    broken.append(text.substr(done, at - done)).append(kBreak);
    done = at;
  }
  return broken.append(text.substr(done));
}

std::vector<int32_t> TurnEncoder::encode(std::string_view text, bool is_start) const {
  std::vector<int32_t> ids;
  for (size_t at = 0, end = 0; at < text.size(); at = end + kBreak.size()) {
    end = std::min(text.find(kBreak, at), text.size());
    const std::string_view part = text.substr(at, end - at);
    std::ranges::copy(is_start && at == 0 ? tokenizer_.encode(part, /*add_special_tokens=*/false)
                                          : tokenizer_.encode_part(part, false, false),
                      std::back_inserter(ids));
  }
  return ids;
}

std::vector<int32_t> TurnEncoder::opening(const Json& messages, ChatOptions options) const {
  options.add_generation_prompt = true;
  return encode(chat_text(tokenizer_, messages, options), /*is_start=*/true);
}

// A stand-in takes the reply's place, since a template may rewrite or reject what a model wrote.
std::vector<int32_t> TurnEncoder::follow_up(Json messages, bool is_closed,
                                            ChatOptions options) const {
  constexpr const char* kId = "call00001";
  Json reply = {{"role", "assistant"}, {"content", kReply}};
  for (Json& message : messages) {
    if (message["role"] != "tool") continue;
    message["tool_call_id"] = kId;
    if (reply.contains("tool_calls")) continue;
    const Json function = {{"name", message["name"]}, {"arguments", {{"a", kReply}}}};
    reply["content"] = "";
    reply["tool_calls"].push_back({{"id", kId}, {"type", "function"}, {"function", function}});
  }
  messages.insert(messages.begin(), {Json{{"role", "user"}, {"content", "?"}}, reply});
  options.add_generation_prompt = true;
  const std::string text = chat_text(tokenizer_, messages, options);
  const std::vector<int32_t> ids =
      encode(std::string_view(text).substr(std::min(text.find(kReply), text.size())), false);
  const auto end = std::ranges::find_first_of(ids, stop_ids_);
  if (end == ids.end())
    throw InputError("the chat template ends no reply with a token that stops a sample");
  return {is_closed ? end + 1 : end, ids.end()};
}

}  // namespace hone::text
