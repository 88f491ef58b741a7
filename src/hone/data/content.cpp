#include "hone/data/content.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/readers/cells.h"
#include "hone/text/chat.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"

namespace hone::data {
namespace {

[[noreturn]] void refuse_type(const Column& column, std::string_view needed) {
  throw InputError("`{}` holds a JSON {}, but it must be {}", column.name,
                   column.value->type_name(), needed);
}

// A number, a truth value or an object is the text that a CSV's cell would hold for it.
std::string text_of(const Column& column) {
  return column && !column.value->is_null() ? text::spelled(*column.value) : "";
}

// A table's cell holds a list or a map as text.
Json value_of(const Column& column) {
  const auto* text = column.value->get_ptr<const std::string*>();
  if (text == nullptr) return *column.value;
  if (std::optional<Json> value = parse_list_cell(*text)) return *std::move(value);
  // For its account of what is wrong.
  if (trim(*text).starts_with('[')) return parse_json(*text, fmt::format("`{}`", column.name));
  return *column.value;
}

Json list_of(const Column& column, std::string_view items) {
  if (!column.is_filled()) return Json::array();
  Json list = value_of(column);
  if (!list.is_array()) refuse_type(column, fmt::format("a list of {}", items));
  return list;
}

Json turn(std::string_view role, Json content) {
  return {{"role", role}, {"content", std::move(content)}};
}

void append(Json& messages, const Json& more) {
  for (Json& message : text::normalize_messages(more)) messages.push_back(std::move(message));
}

Json history_of(const Column& column) {
  Json history = list_of(column, "[question, answer] pairs");
  if (text::holds_messages(history)) return history;
  Json messages = Json::array();
  for (const Json& exchange : history) {
    if (!exchange.is_array() || exchange.size() != 2) {
      throw InputError("each item of `{}` must be a [question, answer] pair", column.name);
    }
    messages.push_back(turn("user", exchange[0]));
    messages.push_back(turn("assistant", exchange[1]));
  }
  return messages;
}

// A list of messages or of text parts, where the column holds one; else one turn of its text.
Json turns_of(const Column& column, std::string_view role, const std::string& text) {
  if (std::optional<Json> messages = messages_in(column)) return *std::move(messages);
  const Json first =
      column.value->is_array() && !column.value->empty() ? column.value->front() : Json();
  if (first.is_object() && (first.contains("role") || first.contains("from")) &&
      (first.contains("content") || first.contains("value"))) {
    return *column.value;
  }
  const bool has_parts = first.is_object() && first.value("type", Json()) == "text";
  return Json::array({turn(role, has_parts ? *column.value : Json(text))});
}

std::string join_paragraphs(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "\n\n" + second;
}

// An answer to an empty turn is a gap in the table, so the row is dropped like one without an
// answer.
bool asks_nothing(const Layout& layout) {
  return !layout.prompt.is_filled() && !layout.context && !layout.history && !layout.system;
}

void add_prompt_and_completion(Chat& chat, const Layout& layout) {
  append(chat.messages, history_of(layout.history));
  const std::string request = join_paragraphs(text_of(layout.prompt), text_of(layout.context));
  append(chat.messages, turns_of(layout.prompt, "user", request));
  const size_t first = chat.first_scored_message = chat.messages.size();
  if (!layout.completion.is_filled() || asks_nothing(layout)) return;
  append(chat.messages, turns_of(layout.completion, "assistant", text_of(layout.completion)));
  const Json& last = chat.messages[first - 1];
  chat.continues = last["role"] == "assistant" && !last.contains("tool_calls") &&
                   chat.messages[first]["role"] == "assistant";
}

void add_system(Chat& chat, const std::string& system) {
  chat.messages.insert(chat.messages.begin(), turn("system", system));
  ++chat.first_scored_message;
}

Chat read_chat(const Layout& layout, const Settings& settings) {
  Chat chat;
  if (layout.messages) {
    append(chat.messages, list_of(layout.messages, "messages"));
  } else {
    add_prompt_and_completion(chat, layout);
    // OpenAI's preference rows keep the tools beside the prompt's messages.
    const Json prompt = messages_in(layout.prompt) ? value_of(layout.prompt) : Json();
    if (prompt.is_object()) chat.tools = prompt.value("tools", Json());
  }
  if (layout.tools) chat.tools = list_of(layout.tools, "tools");
  if (layout.template_kwargs) {
    chat.template_kwargs = value_of(layout.template_kwargs);
    try {
      text::check_template_kwargs(chat.template_kwargs);
    } catch (const InputError& error) {
      throw InputError("`{}`: {}", layout.template_kwargs.name, error.what());
    }
  }
  // Tables often repeat the chat's own system message in a column.
  const Json own = turn("system", text_of(layout.system));
  if (layout.system && (chat.messages.empty() || chat.messages[0] != own))
    add_system(chat, own["content"]);
  if (chat.messages.empty() || chat.messages[0]["role"] != "system") {
    if (settings.system) {
      add_system(chat, *settings.system);
    } else if (settings.tokenizer != nullptr && settings.tokenizer->prompting().system) {
      add_system(chat, *settings.tokenizer->prompting().system);
    }
  }
  return chat;
}

// `length` is the count that it must have, if one is known.
std::vector<int64_t> integers_of(const Column& column, std::optional<size_t> length = {}) {
  std::vector<int64_t> integers;
  // A record does not tell a list of one from its item.
  const Json alone =
      column.value->is_array() ? Json() : Json::parse(text_of(column), nullptr, false);
  for (const Json& item :
       alone.is_number() ? Json::array({alone}) : list_of(column, "whole numbers")) {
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

void refuse_system(const Settings& settings) {
  if (settings.system) {
    throw InputError(
        "the row is no chat, so it cannot have a system message; set data.chat, with "
        "tokenizer.chat_template if the model has no template, or remove data.system");
  }
}

bool wants_chat(const Layout& layout, const Settings& settings) {
  if (messages_in(layout.prompt) || messages_in(layout.completion)) return true;
  const bool has_template =
      settings.tokenizer != nullptr && settings.tokenizer->has_chat_template();
  // A prompt that has been through the template must not go through it again.
  if (settings.chat_is_guessed && has_template && layout.prompt.value->is_string() &&
      text::is_rendered_chat(*settings.tokenizer,
                             layout.prompt.value->get_ref<const std::string&>())) {
    return false;
  }
  if (settings.chat) return true;
  return layout.form == Form::kInstruction && (has_template || !history_of(layout.history).empty());
}

}  // namespace

std::string under_headings(const std::string& system, const std::string& instruction,
                           const std::string& input) {
  std::string prompt = text::kInstructionHeading + instruction;
  if (!input.empty()) prompt += text::kInputHeading + input;
  return join_paragraphs(system, prompt) + text::kResponseHeading;
}

Content read_content(const Layout& layout, const Settings& settings) {
  if (layout.form == Form::kTokens) return read_tokens(layout, settings);
  if (layout.form == Form::kText) {
    refuse_system(settings);
    if (layout.text.value->is_structured()) refuse_type(layout.text, "text, in quotes");
    return PlainText{text_of(layout.text)};
  }
  if (layout.form == Form::kChat || wants_chat(layout, settings))
    return read_chat(layout, settings);
  refuse_system(settings);
  if (layout.tools) {
    throw InputError("`{}` needs a chat template; set tokenizer.chat_template", layout.tools.name);
  }
  if (layout.form == Form::kInstruction) {
    const std::string system = layout.system || !settings.is_after_training
                                   ? text_of(layout.system)
                                   : settings.tokenizer->prompting().system.value_or("");
    return Pair{under_headings(system, text_of(layout.prompt), text_of(layout.context)),
                asks_nothing(layout) ? "" : text_of(layout.completion)};
  }
  return Pair{text_of(layout.prompt), text_of(layout.completion)};
}

Content read_example(const Json& row, const Settings& settings) {
  const auto find = settings.has_labels() ? find_labelled_layout : find_layout;
  const Layout layout = find(row, settings.columns, settings.chat);
  Content content = read_content(layout, settings);
  if (!settings.chat_is_guessed || layout.form != Form::kPair ||
      !std::holds_alternative<Pair>(content))
    return content;
  const Layout as_chat = find(row, settings.columns, /*chat=*/true);
  for (const Column& column : {as_chat.system, as_chat.history, as_chat.tools}) {
    if (!column || settings.chat) continue;
    throw InputError(
        "`{}` needs a chat template, and the model has none; set tokenizer.chat_template, or "
        "data.chat: false to leave the column out",
        column.name);
  }
  return content;
}

}  // namespace hone::data
