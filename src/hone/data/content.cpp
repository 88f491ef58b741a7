#include "hone/data/content.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/readers/reader.h"

namespace hone::data {
namespace {

[[noreturn]] void refuse_type(const Column& column, std::string_view needed) {
  throw InputError("`{}` holds a JSON {}, but it must be {}", column.name,
                   column.value->type_name(), needed);
}

// A whole number has one spelling; any other number has lost the one it was written in.
std::string text_of(const Column& column) {
  if (!column) return "";
  if (column.value->is_number_integer()) return column.value->dump();
  if (!column.value->is_string()) refuse_type(column, "text, in quotes");
  return column.value->get<std::string>();
}

// A table's cell holds a list as JSON text.
Json list_of(const Column& column, std::string_view items) {
  const auto* text = column.value->get_ptr<const std::string*>();
  if (text != nullptr && trim(*text).starts_with('[')) {
    return parse_json(*text, fmt::format("`{}`", column.name));
  }
  if (!column.value->is_array()) refuse_type(column, fmt::format("a list of {}", items));
  return *column.value;
}

Json turn(std::string_view role, Json content) {
  return {{"role", role}, {"content", std::move(content)}};
}

std::optional<std::string_view> standard_role(const Json& speaker) {
  constexpr auto kRoles =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"system", "system"},
                                                                    {"user", "user"},
                                                                    {"human", "user"},
                                                                    {"assistant", "assistant"},
                                                                    {"gpt", "assistant"},
                                                                    {"chatgpt", "assistant"},
                                                                    {"model", "assistant"},
                                                                    {"bot", "assistant"},
                                                                    {"tool", "tool"},
                                                                    {"observation", "tool"}});
  if (!speaker.is_string()) return std::nullopt;
  const std::string name = lowercase(trim(speaker.get_ref<const std::string&>()));
  for (const auto& [spelling, role] : kRoles) {
    if (name == spelling) return role;
  }
  return std::nullopt;
}

// ShareGPT's {from, value} becomes {role, content}. What is malformed is left for the template's
// own checks.
Json standard_message(Json message) {
  if (!message.is_object()) return message;
  if (const auto role = message.find("role"); role != message.end()) {
    if (const auto standard = standard_role(*role)) *role = *standard;
    // A template would render the turn, and nothing would show that it goes unscored.
    if (role->is_string() && *role != "assistant" &&
        nearest(role->get_ref<const std::string&>(), std::array{std::string("assistant")})) {
      throw InputError("a turn has the role {}; did you mean assistant?", dump_json(*role));
    }
    return message;
  }
  const auto either = [&](std::string_view name, std::string_view other) {
    const Json* found = find_column(message, name);
    return found != nullptr ? found : find_column(message, other);
  };
  const Json* speaker = either("from", "role");
  const Json* content = either("value", "content");
  if (speaker == nullptr || content == nullptr) return message;
  const auto role = standard_role(*speaker);
  if (!role) {
    throw InputError("a turn is from {:.40}; it must be from system, human, gpt or tool",
                     dump_json(*speaker));
  }
  return turn(*role, *content);
}

void add_messages(Chat& chat, const Column& column) {
  for (Json& message : list_of(column, "messages")) {
    chat.messages.push_back(standard_message(std::move(message)));
  }
}

void add_history(Chat& chat, const Column& column) {
  for (const Json& exchange : list_of(column, "[question, answer] pairs")) {
    if (!exchange.is_array() || exchange.size() != 2) {
      throw InputError("each item of `{}` must be a [question, answer] pair", column.name);
    }
    chat.messages.push_back(turn("user", exchange[0]));
    chat.messages.push_back(turn("assistant", exchange[1]));
  }
}

std::string join_paragraphs(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "\n\n" + second;
}

Chat read_chat(const Layout& layout) {
  Chat chat;
  if (layout.system) chat.messages.push_back(turn("system", text_of(layout.system)));
  if (layout.tools) chat.tools = list_of(layout.tools, "tools");
  if (layout.messages) {
    add_messages(chat, layout.messages);
    return chat;
  }
  if (layout.history) add_history(chat, layout.history);
  if (layout.prompt.value->is_array()) {
    add_messages(chat, layout.prompt);
  } else {
    const std::string request = join_paragraphs(text_of(layout.prompt), text_of(layout.context));
    chat.messages.push_back(turn("user", request));
  }
  chat.first_scored_message = chat.messages.size();
  if (layout.completion && layout.completion.value->is_array()) {
    add_messages(chat, layout.completion);
  } else if (const std::string answer = text_of(layout.completion); !answer.empty()) {
    chat.messages.push_back(turn("assistant", answer));
  }
  return chat;
}

// Alpaca's headings, for a tokenizer without a chat template.
Pair read_instruction(const Layout& layout) {
  std::string prompt = "### Instruction:\n" + text_of(layout.prompt);
  if (layout.context) prompt += "\n\n### Input:\n" + text_of(layout.context);
  return {join_paragraphs(text_of(layout.system), prompt) + "\n\n### Response:\n",
          text_of(layout.completion)};
}

// `length` is the count that it must have, if one is known.
std::vector<int64_t> integers_of(const Column& column, std::optional<size_t> length = {}) {
  std::vector<int64_t> integers;
  for (const Json& item : list_of(column, "whole numbers")) {
    double number = item.is_number() ? item.get<double>() : NAN;
    if (item.is_boolean()) number = item.get<bool>() ? 1 : 0;
    if (number != std::floor(number) || std::abs(number) > 0x1p53) {
      throw InputError("`{}` holds {:.40}, but it must be a list of whole numbers", column.name,
                       dump_json(item));
    }
    integers.push_back(static_cast<int64_t>(number));
  }
  if (length && integers.size() != *length) {
    throw InputError("`{}` has {} entries for {} input_ids; give one for each token, unshifted",
                     column.name, integers.size(), *length);
  }
  return integers;
}

Example read_tokens(const Layout& layout, const Settings& settings) {
  const std::vector<int64_t> ids = integers_of(layout.input_ids);
  const auto read = [&](const Column& column, const std::vector<int64_t>& otherwise) {
    return column ? integers_of(column, ids.size()) : otherwise;
  };
  const std::vector<int64_t> ones(ids.size(), 1);
  const std::vector<int64_t> labels = read(layout.labels, ids);
  const std::vector<int64_t> present = read(layout.attention_mask, ones);
  const std::vector<int64_t> scored = read(layout.completion_mask, ones);
  Example example;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (present[i] == 0) continue;
    settings.check_id(ids[i]);
    if (labels[i] != kUnscored) settings.check_id(labels[i]);
    example.tokens.push_back(static_cast<int32_t>(ids[i]));
    example.labels.push_back(scored[i] != 0 ? static_cast<int32_t>(labels[i]) : kUnscored);
  }
  if (example.tokens.empty()) return example;
  example.labels.front() = kUnscored;
  if (example == fully_scored(example.tokens)) example.labels.clear();
  return example;
}

Chat with_system(Chat chat, const Settings& settings) {
  const auto is_system = [](const Json& message) {
    return message.is_object() && message.value("role", Json()) == "system";
  };
  if (!settings.system || std::ranges::any_of(chat.messages, is_system)) return chat;
  chat.messages.insert(chat.messages.begin(), turn("system", *settings.system));
  ++chat.first_scored_message;
  return chat;
}

void refuse_system(const Settings& settings) {
  if (settings.system) {
    throw InputError(
        "the row is no chat, so it cannot have a system message; set data.chat, or remove "
        "data.system");
  }
}

bool wants_chat(const Layout& layout, const Settings& settings) {
  if (settings.chat || layout.prompt.value->is_array() ||
      (layout.completion && layout.completion.value->is_array())) {
    return true;
  }
  if (layout.form != Form::kInstruction) return false;
  return (layout.history && !layout.history.value->empty()) ||
         (settings.tokenizer != nullptr && settings.tokenizer->has_chat_template());
}

}  // namespace

Content read_content(const Layout& layout, const Settings& settings) {
  if (layout.form == Form::kTokens) return read_tokens(layout, settings);
  if (layout.form == Form::kText) {
    refuse_system(settings);
    return PlainText{text_of(layout.text)};
  }
  if (layout.form == Form::kChat || wants_chat(layout, settings)) {
    return with_system(read_chat(layout), settings);
  }
  refuse_system(settings);
  if (layout.form == Form::kInstruction) return read_instruction(layout);
  return Pair{text_of(layout.prompt), text_of(layout.completion)};
}

}  // namespace hone::data
