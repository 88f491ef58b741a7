#include "hone/text/chat.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/text/chat_template.h"
#include "hone/text/jinja/strings.h"
#include "hone/text/messages.h"
#include "hone/text/omissions.h"
#include "hone/text/reasoning.h"

namespace hone::text {
namespace {

using jinja::Value;

// What no chat has, to find the end of an unfinished reply.
constexpr std::string_view kGoOn = "7531902468";

bool is_reply(const Json& message) { return message["role"] == "assistant"; }

// An empty reply is an empty cell, and would only teach the model to say nothing.
bool is_to_learn(const Json& message) {
  return is_reply(message) && !message.contains("weight") &&
         (!trim(message["content"].get_ref<const std::string&>()).empty() ||
          message.contains("tool_calls") || message.contains("reasoning_content"));
}

void refuse_empty(const Json& messages) {
  if (messages.empty()) throw InputError("the chat is empty; give at least one message");
}

Json with_default_system(Json messages, const Tokenizer& tokenizer) {
  const std::optional<std::string>& system = tokenizer.prompting().system;
  if (system && messages[0]["role"] != "system")
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *system}});
  return messages;
}

// Renders normalised chats with one set of tools and variables.
class Renderer {
 public:
  Renderer(const Tokenizer& tokenizer, const Json* tools, const Json* variables)
      : tokenizer_(tokenizer),
        chat_(tokenizer.chat_template()),
        tools_json_(normalize_tools(tools)),
        tools_(tools_value(tools_json_)),
        variables_(variables) {}
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  ~Renderer() = default;

  const TurnLayout& layout() const { return chat_.layout(tokenizer_, tools_); }

  // Many templates print any role, and the turn of an `agent` would then silently go unscored.
  void refuse_unknown_roles(const Json& messages) const {
    for (const Json& message : messages) {
      const std::string role = message["role"];
      if (role == "system" || role == "user" || role == "assistant" || role == "tool") continue;
      const auto names_it = [&](const auto& named) {
        return named.second.find("'" + role + "'") != kAbsent ||
               named.second.find('"' + role + '"') != kAbsent;
      };
      if (std::ranges::any_of(tokenizer_.files().chat_templates, names_it)) continue;
      throw InputError(
          "a message has the role {:?}, which the chat template does not know; use system, user, "
          "assistant or tool",
          role);
    }
  }

  Json presented(const Json& messages) const { return present(messages, chat_.conventions()); }

  jinja::Rendering render_presented(std::span<const Value> messages, bool generation_prompt) const {
    jinja::Rendering rendering = chat_.render(messages, tools_, generation_prompt, variables_);
    if (chat_.conventions().passes_disguised) undisguise(rendering.text);
    return rendering;
  }

  jinja::Rendering render(const Json& messages, bool generation_prompt) const {
    return render_presented(tagged_values(presented(messages)), generation_prompt);
  }

  // The template ends each reply, so a stop token in its text would be a second.
  void strip_stop_tokens(Json& messages) const {
    const std::string_view eos = tokenizer_.token_text(tokenizer_.eos_id().value_or(-1));
    const std::string_view end = layout().end_text;
    for (Json& message : messages) {
      if (end.empty() || !is_reply(message)) continue;
      auto& content = message["content"].get_ref<std::string&>();
      while (true) {
        const std::string_view text = jinja::strip(content, jinja::Side::kRight);
        const std::string_view stop = text.ends_with(end) ? end : eos;
        if (stop.empty() || !text.ends_with(stop)) break;
        content.resize(text.size() - stop.size());
      }
    }
  }

  // The replies whose reasoning is left out. Any other omission is refused.
  std::vector<Omission> lost_reasoning(const Json& messages, const jinja::Rendering& rendering,
                                       bool generation_prompt) const {
    const std::vector<Omission> lost = find_omissions(messages, rendering, [&](const Json& marked) {
      return render(marked, generation_prompt).text;
    });
    for (const Omission omission : lost) {
      // gpt-oss takes the text beside a call for reasoning.
      const bool is_beside_call = omission.part == Omission::Part::kText &&
                                  messages[omission.message].contains("tool_calls");
      if (omission.part != Omission::Part::kReasoning && !is_beside_call)
        refuse_omission(messages, omission);
    }
    return lost;
  }

  // The text up to the end of the last message's content, as transformers' continue_final_message.
  std::string render_open(Json messages) const {
    const std::string start = messages.back()["content"];
    const bool is_thinking = trim(start).starts_with(kThink) && start.find(kEndThink) == kAbsent;
    if (is_thinking && messages.size() > 1) {
      // Templates would put a block of their own before one that is not closed.
      messages.erase(messages.size() - 1);
      std::string text = render(messages, true).text;
      const bool has_opened = jinja::strip(text).ends_with(kThink);
      return text.append(has_opened ? jinja::strip(std::string_view(start).substr(
                                                       start.find(kThink) + kThink.size()),
                                                   jinja::Side::kLeft)
                                    : start);
    }
    messages.back()["content"] = fmt::format("{}{} ", start, kGoOn);
    const std::string text = render(messages, false).text;
    const size_t end = text.rfind(kGoOn);
    if (end == kAbsent) refuse_omission(messages, {messages.size() - 1});
    const std::string_view open = std::string_view(text).substr(0, end);
    const bool trims = text[end + kGoOn.size()] != ' ';
    return std::string(trims && !start.empty() ? jinja::strip(open, jinja::Side::kRight) : open);
  }

 private:
  static constexpr size_t kAbsent = std::string::npos;

  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_;
  Json tools_json_;
  Value tools_;  // Borrows from tools_json_.
  const Json* variables_;
};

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

bool ends_in_stop(const Tokenizer& tokenizer, std::string_view reply, std::string_view stop) {
  if (reply.ends_with(stop)) return true;
  const std::vector<int32_t> ids = tokenizer.encode(reply, false);
  return !ids.empty() && (tokenizer.is_special(ids.back()) || ids.back() == tokenizer.eos_id());
}

// A template may end only the last reply, or only those without tool calls.
std::vector<ByteRange> stop_each(const Tokenizer& tokenizer, std::string_view stop,
                                 const std::vector<Reply>& replies, std::string& text) {
  std::vector<ByteRange> ranges;
  size_t inserted = 0;
  for (const Reply& reply : replies) {
    for (const ByteRange range : reply)
      ranges.push_back({range.begin + inserted, range.end + inserted});
    ByteRange& last = ranges.back();
    const std::string_view spoken = jinja::strip(
        std::string_view(text).substr(last.begin, last.end - last.begin), jinja::Side::kRight);
    if (ends_in_stop(tokenizer, spoken, stop)) continue;
    last.end = last.begin + spoken.size() + stop.size();
    text.insert(last.begin + spoken.size(), stop);
    inserted += stop.size();
  }
  return ranges;
}

// Joins the reply at `index` to its start in the message before it.
void join_reply(Json& messages, size_t index) {
  Json& reply = messages[index];
  const Json& start = messages[index - 1];
  reply["content"] = start["content"].get<std::string>() + reply["content"].get<std::string>();
  if (start.contains("reasoning_content"))
    reply["reasoning_content"] =
        start["reasoning_content"].get<std::string>() + reply.value("reasoning_content", "");
  messages.erase(index - 1);
}

// With thinking off, a template's own marks may start after the block of reasoning, which they
// take to be empty.
void include_reasoning(const Json& messages, const jinja::Rendering& whole,
                       std::span<const size_t> indices, std::vector<Reply>& replies) {
  if (whole.generations.empty()) return;
  for (const auto& [index, turn] : whole.passes) {
    const auto found = std::ranges::lower_bound(indices, index);
    if (found == indices.end() || std::cmp_not_equal(*found, index)) continue;
    const Json& message = messages[index];
    const bool has_reasoning =
        message.contains("reasoning_content") ||
        !split_reasoning(message["content"].get_ref<const std::string&>()).reasoning.empty();
    size_t& begin = replies[found - indices.begin()].front().begin;
    if (!has_reasoning || begin <= turn.begin || begin > turn.end) continue;
    const std::string_view lead =
        std::string_view(whole.text).substr(turn.begin, begin - turn.begin);
    const size_t tag = lead.rfind(kThink);
    if (tag == std::string_view::npos) continue;
    begin -= jinja::strip(lead.substr(tag + kThink.size()), jinja::Side::kLeft).size();
  }
}

// Scores those of the `pending` replies that the template writes whole, and leaves the others.
std::optional<ScoredTokens> score_whole_replies(const Tokenizer& tokenizer,
                                                const Renderer& renderer, const Json& messages,
                                                std::vector<size_t>& pending, bool splits,
                                                std::string_view given) {
  const Json presented = renderer.presented(messages);
  const std::vector<Value> values = tagged_values(presented);
  const RenderChat render = std::bind_front(&Renderer::render_presented, &renderer);
  jinja::Rendering whole = render(values, false);
  std::vector<size_t> ready = std::exchange(pending, {});
  for (const Omission omission : renderer.lost_reasoning(messages, whole, false)) {
    if (!std::ranges::binary_search(ready, omission.message)) continue;
    if (omission.message + 1 == messages.size()) refuse_omission(messages, omission);
    if (!splits) continue;
    std::erase(ready, omission.message);
    pending.push_back(omission.message);
  }
  if (ready.empty() && !pending.empty()) return std::nullopt;

  std::vector<Reply> replies = find_replies(renderer.layout(), render, values, ready, whole);
  include_reasoning(messages, whole, ready, replies);
  const size_t given_bytes = common_prefix(given, whole.text);
  for (Reply& reply : replies) {
    for (ByteRange& range : reply)
      range.begin = std::clamp(given_bytes, range.begin, std::max(range.begin, range.end));
  }
  const std::vector<ByteRange> ranges =
      stop_each(tokenizer, renderer.layout().end_text, replies, whole.text);
  return score(tokenizer.encode_with_offsets(whole.text, false), ranges);
}

}  // namespace

std::string render_chat(const Tokenizer& tokenizer, const Json& messages,
                        const ChatOptions& options) {
  const ChatTemplate& chat = tokenizer.chat_template();
  // The template gets the messages as they are, but a malformed one is named as everywhere else.
  refuse_empty(normalize_messages(messages));
  normalize_tools(options.tools);
  for (const Json& message : messages) {
    if (!message.contains("role") || !message["role"].is_string())
      throw InputError("a message lacks `role`; write each as {{role, content}}");
  }
  return chat
      .render(tagged_values(with_default_system(messages, tokenizer)),
              options.tools != nullptr ? tools_value(*options.tools) : Value(jinja::None{}),
              options.add_generation_prompt, options.variables)
      .text;
}

// The template writes every special token that it wants, so the tokenizer adds none.
std::vector<int32_t> encode_chat(const Tokenizer& tokenizer, const Json& messages,
                                 const ChatOptions& options) {
  return tokenizer.encode(chat_text(tokenizer, messages, options), false);
}

std::string chat_text(const Tokenizer& tokenizer, const Json& messages,
                      const ChatOptions& options) {
  const Renderer renderer(tokenizer, options.tools, options.variables);
  Json chat = normalize_messages(messages);
  refuse_empty(chat);
  renderer.refuse_unknown_roles(chat);
  chat = with_default_system(std::move(chat), tokenizer);
  renderer.strip_stop_tokens(chat);
  const bool is_open =
      options.add_generation_prompt && is_reply(chat.back()) && !chat.back().contains("tool_calls");
  const bool generation_prompt = options.add_generation_prompt && !is_open;
  const jinja::Rendering whole = renderer.render(chat, generation_prompt);
  renderer.lost_reasoning(chat, whole, generation_prompt);
  return is_open ? renderer.render_open(std::move(chat)) : whole.text;
}

std::vector<ScoredTokens> encode_for_training(const Tokenizer& tokenizer, const Json& messages,
                                              const TrainingOptions& options) {
  const Renderer renderer(tokenizer, options.tools, options.variables);
  refuse_empty(messages);
  renderer.refuse_unknown_roles(messages);
  Json chat = with_default_system(messages, tokenizer);
  size_t first = options.first_scored_message + (chat.size() - messages.size());
  std::string given;
  if (options.continues) {
    given = renderer.render_open(Json(chat.begin(), chat.begin() + first));
    join_reply(chat, first--);
  }
  renderer.strip_stop_tokens(chat);
  std::vector<size_t> pending;
  for (size_t index = first; index < chat.size(); ++index) {
    if (is_to_learn(chat[index])) pending.push_back(index);
  }
  std::vector<ScoredTokens> rows;
  while (true) {
    if (auto row = score_whole_replies(tokenizer, renderer, chat, pending, options.splits, given))
      rows.push_back(*std::move(row));
    if (pending.empty()) return rows;
    chat.erase(chat.begin() + pending.back() + 1, chat.end());
  }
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

bool leaves_replies_open(const Tokenizer& tokenizer) {
  const TurnLayout& layout = tokenizer.chat_template().layout(tokenizer, Value(jinja::None{}));
  return !layout.endings.empty() && !layout.end_id;
}

std::vector<int32_t> turn_marker_ids(const Tokenizer& tokenizer) {
  return tokenizer.chat_template().markers(tokenizer);
}

bool is_rendered_chat(const Tokenizer& tokenizer, std::string_view text) {
  if (!tokenizer.has_chat_template()) return false;
  return std::ranges::any_of(tokenizer.chat_template().markers(tokenizer), [&](int32_t id) {
    // Plain text may have these two at its ends.
    const bool is_common = id == tokenizer.bos_id() || id == tokenizer.eos_id();
    const size_t at = text.find(tokenizer.token_text(id));
    return at != std::string_view::npos &&
           (!is_common || (at > 0 && at + tokenizer.token_text(id).size() < trim(text).size()));
  });
}

bool writes_tools(const Tokenizer& tokenizer) {
  return tokenizer.chat_template().conventions().writes_tools;
}

}  // namespace hone::text
