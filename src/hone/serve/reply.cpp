#include "hone/serve/reply.h"

#include <cmath>
#include <ctime>
#include <random>

#include "hone/text/messages.h"
#include "hone/text/unicode.h"

namespace hone::serve {
namespace {

std::string new_id(std::string_view kind) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", kind, device(), device(), device());
}

// JSON has no infinity, and OpenAI gives this for a token that cannot come.
double finite_score(const TokenScore& score) {
  return std::max<double>(score.log_probability, -9999);
}

Json chat_scores(const std::vector<ScoredToken>& tokens, const text::Tokenizer& tokenizer) {
  const auto describe = [&](const TokenScore& score) {
    const std::string_view bytes = tokenizer.token_text(score.id);
    return Json{{"token", text::repair_utf8(bytes)},
                {"logprob", finite_score(score)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const ScoredToken& token : tokens) {
    Json entry = describe(token.chosen);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const TokenScore& score : token.likeliest) top.push_back(describe(score));
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

// A part of a character is spelt out, since the text is a key and must tell tokens apart.
std::string token_name(int32_t id, const text::Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.token_text(id);
  if (text::repair_utf8(bytes) == bytes) return std::string(bytes);
  std::string name = "bytes:";
  for (const char c : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  return name;
}

Json completion_scores(const std::vector<ScoredToken>& tokens, const text::Tokenizer& tokenizer) {
  Json columns;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    columns[name] = Json::array();
  for (const ScoredToken& token : tokens) {
    const std::string name = token_name(token.chosen.id, tokenizer);
    Json top;
    for (const TokenScore& score : token.likeliest)
      top.emplace(token_name(score.id, tokenizer), finite_score(score));
    top.emplace(name, finite_score(token.chosen));
    columns["tokens"].push_back(name);
    // Nothing predicts a prompt's first token.
    const bool is_first = std::isnan(token.chosen.log_probability);
    columns["token_logprobs"].push_back(is_first ? Json() : Json(finite_score(token.chosen)));
    columns["top_logprobs"].push_back(is_first ? Json() : std::move(top));
    columns["text_offset"].push_back(token.offset);
  }
  return columns;
}

}  // namespace

Reply::Reply(const Order& order)
    : order_(order),
      id_(new_id(order.is_chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      answers_(order.answers()),
      has_begun_(order.answers()),
      calls_(order.answers()) {}

std::vector<Json> Reply::add(const Piece& piece) {
  tokens_ += order_.only_echoes ? 0 : 1;
  cached_tokens_ += piece.cached_tokens;
  if (piece.finish_reason != nullptr) ++finished_;
  if (!order_.streams) {
    Piece& answer = answers_[piece.choice];
    answer.choice = piece.choice;
    answer.parts.append(piece.parts);
    answer.scores.insert(answer.scores.end(), piece.scores.begin(), piece.scores.end());
    answer.finish_reason = piece.finish_reason;
    return {};
  }
  std::vector<Json> chunks;
  const auto add_chunk = [&](const Piece& part, Json delta) {
    chunks.push_back(envelope(Json::array({choice(part, std::move(delta))})));
  };
  if (order_.is_chat && !has_begun_[piece.choice])
    add_chunk({piece.choice}, {{"role", "assistant"}, {"content", ""}});
  has_begun_[piece.choice] = true;
  if (!piece.parts.is_empty() || !piece.scores.empty())
    add_chunk({piece.choice, piece.parts, piece.scores},
              message_of(piece.parts, calls_[piece.choice]));
  calls_[piece.choice] += std::ssize(piece.parts.calls);
  if (piece.finish_reason != nullptr)
    add_chunk({.choice = piece.choice, .finish_reason = piece.finish_reason}, Json::object());
  return chunks;
}

Json Reply::whole() const {
  Json choices = Json::array();
  for (const Piece& answer : answers_)
    choices.push_back(choice(answer, message_of(answer.parts, 0)));
  Json reply = envelope(std::move(choices));
  reply["usage"] = usage();
  return reply;
}

Json Reply::usage_chunk() const {
  Json chunk = envelope(Json::array());
  chunk["usage"] = usage();
  return chunk;
}

Json Reply::envelope(Json choices) const {
  const char* chat_object = order_.streams ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", order_.is_chat ? chat_object : "text_completion"},
          {"created", created_},
          {"model", order_.offer->name},
          {"choices", std::move(choices)}};
}

Json Reply::choice(const Piece& piece, Json message) const {
  Json entry = {{"index", piece.choice}};
  if (order_.is_chat) {
    entry[order_.streams ? "delta" : "message"] = std::move(message);
  } else {
    entry["text"] = piece.parts.content;
  }
  const bool is_scored = order_.streams ? !piece.scores.empty() : order_.top_logprobs.has_value();
  const auto describe = order_.is_chat ? chat_scores : completion_scores;
  entry["logprobs"] = is_scored ? describe(piece.scores, order_.offer->tokenizer) : Json();
  entry["finish_reason"] = piece.finish_reason != nullptr ? Json(piece.finish_reason) : Json();
  return entry;
}

Json Reply::message_of(const text::ReplyParts& parts, int64_t calls) const {
  Json message = order_.streams ? Json::object() : Json{{"role", "assistant"}};
  const bool has_more = !parts.calls.empty() || (order_.streams && !parts.reasoning.empty());
  message["content"] = parts.content.empty() && has_more ? Json() : Json(parts.content);
  if (!parts.reasoning.empty()) message["reasoning_content"] = parts.reasoning;
  for (const Json& call : parts.calls) {
    Json entry = {
        {"id", new_id("call_")},
        {"type", "function"},
        {"function", {{"name", call["name"]}, {"arguments", text::spelled(call["arguments"])}}}};
    if (order_.streams) entry["index"] = calls++;
    message["tool_calls"].push_back(std::move(entry));
  }
  return message;
}

Json Reply::usage() const {
  return {{"prompt_tokens", order_.prompt_tokens()},
          {"completion_tokens", tokens_},
          {"total_tokens", order_.prompt_tokens() + tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
}

}  // namespace hone::serve
