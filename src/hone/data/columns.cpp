#include "hone/data/columns.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/readers/cells.h"
#include "hone/data/readers/reader.h"
#include "hone/text/messages.h"

namespace hone::data {
namespace {

// A role's own name, and what else people call it.
struct Role {
  std::string_view name;
  std::vector<std::string_view> synonyms;
};

const Role kText{"text", {"content", "document"}};
const Role kPrompt{"prompt", {"instruction", "question", "query", "problem"}};
const Role kCompletion{"completion", {"output", "response", "answer", "solution", "target"}};
const Role kMessages{"messages", {"conversations", "conversation", "chat"}};
const Role kLabel{"label", {"kto_tag", "class", "category"}};
const Role kChosen{"chosen", {"preferred_output", "chosen_response", "response_chosen"}};
const Role kRejected{"rejected",
                     {"non_preferred_output", "rejected_response", "response_rejected"}};

bool fills(std::string_view column, const Role& role, const std::optional<std::string>& named) {
  const std::string name = lowercase(column);
  if (named) return name == lowercase(*named);
  return name == role.name || std::ranges::count(role.synonyms, name) > 0;
}

Column column(const Json& row, std::string_view name) {
  const Json* value = find_column(row, name);
  if (value == nullptr) return {};
  auto entry = row.begin();
  while (&*entry != value) ++entry;
  return {entry.key(), value};
}

// For what a row may do without.
Column extra(const Json& row, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const Column found = column(row, name); found.is_filled()) return found;
  }
  return {};
}

std::string what_it_has(const Json& row) {
  const std::vector<std::string> names = filled_columns(row);
  return names.empty() ? "the row is empty" : "the row has " + quote_names(names);
}

Column named_column(const Json& row, const Role& role, const std::string& name) {
  if (const Column found = column(row, name)) return found;
  const auto near = nearest(name, filled_columns(row));
  throw InputError("no column `{}`, which data.columns.{} names; {}", name, role.name,
                   near ? fmt::format("did you mean `{}`?", *near) : what_it_has(row));
}

// A filled column if there is one, since a table may hold several forms. Leaves out `taken`, the
// column that another role has.
Column detect(const Json& row, const Role& role, const Column& taken = {}) {
  const auto free = [&](std::string_view name) {
    const Column found = column(row, name);
    return found.value == taken.value ? Column{} : found;
  };
  Column chosen = free(role.name);
  if (chosen.is_filled()) return chosen;
  for (const std::string_view name : role.synonyms) {
    const Column found = free(name);
    if (chosen.is_filled() && found.is_filled()) {
      throw InputError("either `{}` or `{}` could be the {}; choose with data.columns.{}",
                       chosen.name, found.name, role.name, role.name);
    }
    if (!chosen || found.is_filled()) chosen = found;
  }
  return chosen;
}

// A column called `conversation` may as well hold an id or a title.
Column detect_messages(const Json& row) {
  const Column found = detect(row, kMessages);
  if (!found.is_filled() || found.name == kMessages.name || found.value->is_array()) return found;
  const auto* text = found.value->get_ptr<const std::string*>();
  return text != nullptr && trim(*text).starts_with('[') ? found : Column{};
}

Layout with_chat_columns(Layout layout, const Json& row) {
  layout.system = extra(row, {"system", "system_prompt", "system_message", "system_instruction"});
  layout.tools = extra(row, {"tools", "functions"});
  layout.template_kwargs = extra(row, {"chat_template_kwargs"});
  return layout;
}

Layout chat_layout(const Json& row, Column messages) {
  return with_chat_columns({.form = Form::kChat, .messages = messages}, row);
}

Layout tokens_layout(const Json& row, Column input_ids) {
  return {.form = Form::kTokens,
          .input_ids = input_ids,
          .labels = extra(row, {"labels"}),
          .attention_mask = extra(row, {"attention_mask"}),
          .completion_mask = extra(row, {"completion_mask", "assistant_masks"})};
}

// Its prompt or its completion may be missing.
Layout pair_layout(const Json& row, const config::Columns& named, bool chat) {
  Layout layout{.form = Form::kPair};
  if (named.prompt) layout.prompt = named_column(row, kPrompt, *named.prompt);
  layout.completion = named.completion ? named_column(row, kCompletion, *named.completion)
                                       : detect(row, kCompletion, layout.prompt);
  if (!named.prompt) {
    layout.prompt = detect(row, kPrompt, layout.completion);
    const Column instruction = column(row, "instruction");
    if (!layout.prompt.is_filled()) {
      const Column input = detect(row, {"input"}, layout.completion);
      if (!layout.prompt || input.is_filled()) layout.prompt = instruction ? instruction : input;
    }
    if (layout.prompt && layout.prompt.value == instruction.value) {
      layout.form = Form::kInstruction;
      layout.context = extra(row, {"input", "context"});
    }
  }
  const bool turns = chat || messages_in(layout.prompt) || messages_in(layout.completion);
  if (!turns && layout.form == Form::kPair) return layout;
  layout.history = extra(row, {"history"});
  return with_chat_columns(layout, row);
}

[[noreturn]] void refuse_row(const Json& row, const Layout& pair) {
  if (pair.prompt || pair.completion) {
    const std::string_view missing = pair.prompt ? kCompletion.name : kPrompt.name;
    throw InputError("no {} column to go with `{}`; {}; add one, or name it with data.columns.{}",
                     missing, (pair.prompt ? pair.prompt : pair.completion).name, what_it_has(row),
                     missing);
  }
  throw InputError(
      "no column `text`, `prompt` and `completion`, `messages` or `input_ids`; {}; say which to "
      "read with data.columns, as in {{prompt: NAME, completion: NAME}} or {{text: NAME}}",
      what_it_has(row));
}

Layout detect_layout(const Json& row, const config::Columns& named, bool chat) {
  if (named.text) return {.text = named_column(row, kText, *named.text)};
  if (named.messages) return chat_layout(row, named_column(row, kMessages, *named.messages));
  if (named.prompt || named.completion) {
    const Layout pair = pair_layout(row, named, chat);
    if (!pair.prompt || !pair.completion) refuse_row(row, pair);
    return pair;
  }
  const Column ids = column(row, "input_ids");
  if (ids.is_filled()) return tokens_layout(row, ids);
  if (const Column rejected = detect(row, kRejected);
      rejected.is_filled() && detect(row, kChosen)) {
    throw InputError(
        "`{0}` and `{1}` need `task: dpo`; to train on the chosen answers alone, set data.columns "
        "to {{completion: {0}}}, or to {{messages: {0}}} if they are whole chats",
        detect(row, kChosen).name, rejected.name);
  }
  const Column messages = detect_messages(row);
  if (messages.is_filled()) return chat_layout(row, messages);
  const Layout pair = pair_layout(row, named, chat);
  const bool has_pair = pair.prompt && pair.completion;
  if (has_pair && (pair.prompt.is_filled() || pair.completion.is_filled())) return pair;
  const Column text = detect(row, kText);
  if (text.is_filled()) return {.text = text};
  // The row has a form and nothing in it, so it will be dropped and counted.
  if (has_pair) return pair;
  if (messages) return chat_layout(row, messages);
  if (ids) return tokens_layout(row, ids);
  if (text) return {.text = text};
  refuse_row(row, pair);
}

// KTO's data sets keep bad answers beside good ones.
void refuse_bad_answer(const Json& row, const Layout& layout) {
  if (layout.form == Form::kText || layout.form == Form::kTokens) return;
  const Column label = extra(row, {"kto_tag", "label"});
  if (!label || layout.reads(label.name) || verdict_of(*label.value) != false) return;
  throw InputError(
      "`{}` is {}, which marks an answer that the model must not learn; set `task: kto`, remove "
      "such rows, or rename the column if it means something else",
      label.name, text::spelled(*label.value));
}

}  // namespace

bool Column::is_filled() const {
  if (value == nullptr) return false;
  const auto* text = value->get_ptr<const std::string*>();
  return text != nullptr ? !text->empty() : !value->empty();
}

std::vector<std::pair<std::string_view, Column>> Layout::main_columns() const {
  std::vector<std::pair<std::string_view, Column>> all = {{kText.name, text},
                                                          {kPrompt.name, prompt},
                                                          {kCompletion.name, completion},
                                                          {kMessages.name, messages},
                                                          {"input_ids", input_ids}};
  std::erase_if(all, [](const auto& entry) { return !entry.second; });
  return all;
}

bool Layout::reads(std::string_view name) const {
  const std::array all = {text,    prompt,         completion,      context,         system,
                          history, tools,          messages,        template_kwargs, input_ids,
                          labels,  attention_mask, completion_mask, label,           margin};
  return std::ranges::any_of(all, [&](const Column& it) { return it && it.name == name; });
}

bool is_prompt_column(std::string_view name, const config::Columns& named) {
  return fills(name, kPrompt, named.prompt);
}

bool is_answer_column(std::string_view name, const config::Columns& named) {
  return fills(name, kCompletion, named.completion) || fills(name, kChosen, named.chosen) ||
         fills(name, kRejected, named.rejected);
}

Layout find_layout(const Json& row, const config::Columns& named, bool chat) {
  if (!row.is_object()) {
    throw InputError("the row is a JSON {}; it must be an object of columns", row.type_name());
  }
  const Layout layout = detect_layout(row, named, chat);
  refuse_bad_answer(row, layout);
  return layout;
}

std::optional<bool> verdict_of(const Json& label) {
  if (const std::optional<bool> truth = text::truth_of(label)) return truth;
  std::string word = lowercase(trim(text::spelled(label)));
  std::erase_if(word, [](char it) { return it == '_' || it == ' '; });
  constexpr std::array kGood = {"yes", "y", "good", "desirable", "up", "thumbsup", "+1", "👍"};
  constexpr std::array kBad = {"no", "n", "bad", "undesirable", "down", "thumbsdown", "-1", "👎"};
  if (std::ranges::count(kGood, word) > 0) return true;
  if (std::ranges::count(kBad, word) > 0) return false;
  return std::nullopt;
}

Column find_label(const Json& row, const config::Columns& named) {
  if (!row.is_object()) return {};
  return named.label ? named_column(row, kLabel, *named.label) : detect(row, kLabel);
}

Layout find_labelled_layout(const Json& row, const config::Columns& named, bool chat) {
  if (!row.is_object()) return find_layout(row, named, chat);
  const Column label = find_label(row, named);
  if (!label) {
    throw InputError("no column `label`; {}; add one, or name it with data.columns.label",
                     what_it_has(row));
  }
  Layout layout = detect_layout(row, named, chat);
  if (layout.reads(label.name))
    throw InputError("`{}` is both the label and a part of the text; name each in data.columns",
                     label.name);
  layout.label = label;
  return layout;
}

Layout find_prompt_layout(const Json& row, const config::Columns& named, bool chat) {
  if (!row.is_object()) return find_layout(row, named, chat);
  if (named.text || named.messages) return detect_layout(row, named, chat);
  // Several columns may look like answers, which only the rewards read.
  Json asked = row;
  for (const std::string_view name : kCompletion.synonyms) {
    const Column found = column(row, name);
    if (found && found.name != named.prompt) asked.erase(std::string(found.name));
  }
  const Layout found = pair_layout(asked, {.prompt = named.prompt}, chat);
  const Column messages = named.prompt ? Column{} : detect_messages(row);
  if (found.prompt.is_filled() || (found.prompt && !messages.is_filled())) {
    Layout layout{.form = found.form};
    for (Column Layout::* part : {&Layout::prompt, &Layout::context, &Layout::system,
                                  &Layout::history, &Layout::tools, &Layout::template_kwargs}) {
      if (found.*part) layout.*part = column(row, (found.*part).name);
    }
    return layout;
  }
  if (messages) return chat_layout(row, messages);
  if (const Column text = detect(row, kText)) return {.text = text};
  throw InputError(
      "no column `prompt` or `messages`; {}; name the prompt's with data.columns.prompt",
      what_it_has(row));
}

std::array<Layout, 2> find_preference_layouts(const Json& row, const config::Columns& named,
                                              bool chat) {
  if (!row.is_object()) find_layout(row, named, chat);
  const Column earlier =
      named.messages ? named_column(row, kMessages, *named.messages) : detect_messages(row);
  const auto side = [&](const Role& role, const std::optional<std::string>& name) {
    const Column answer = name ? named_column(row, role, *name) : detect(row, role);
    if (!answer) {
      throw InputError(
          "no column `{0}`, which a pair needs; {1}; add one, or name it with data.columns.{0}",
          role.name, what_it_has(row));
    }
    // A list that starts before the assistant speaks holds the prompt too.
    const std::optional<Json> turns = messages_in(answer);
    if (turns && turns->size() > 1 && text::normalize_messages(*turns)[0]["role"] != "assistant")
      return chat_layout(row, answer);
    Layout layout =
        pair_layout(row, {.prompt = named.prompt, .completion = std::string(answer.name)}, chat);
    if (earlier.is_filled() && (named.messages || !layout.prompt.is_filled())) {
      layout =
          with_chat_columns({.form = Form::kPair, .prompt = earlier, .completion = answer}, row);
    }
    return layout;
  };
  return {side(kChosen, named.chosen), side(kRejected, named.rejected)};
}

Column find_margin(const Json& row) { return extra(row, {"margin"}); }

std::optional<Json> messages_in(const Column& column) {
  if (!column.is_filled()) return std::nullopt;
  std::optional<Json> parsed;
  if (const auto* text = column.value->get_ptr<const std::string*>()) {
    parsed = parse_list_cell(*text);
    if (!parsed) return std::nullopt;
  }
  const Json* value = parsed ? &*parsed : column.value;
  // OpenAI's preference rows wrap the prompt's.
  if (value->is_object() && value->contains("messages")) value = &(*value)["messages"];
  if (!text::holds_messages(*value)) return std::nullopt;
  return value->is_array() ? *value : Json::array({*value});
}

std::vector<std::string> filled_columns(const Json& row) {
  std::vector<std::string> names;
  for (const auto& [name, value] : row.get_ref<const Json::object_t&>()) {
    if (Column{name, &value}.is_filled()) names.push_back(name);
  }
  return names;
}

std::string quote_names(std::span<const std::string> names) {
  constexpr size_t kMostNames = 12;
  return fmt::format("`{:.40}`{}",
                     fmt::join(names.first(std::min(names.size(), kMostNames)), "`, `"),
                     names.size() > kMostNames ? " and more" : "");
}

}  // namespace hone::data
