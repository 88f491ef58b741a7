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
#include "hone/data/readers/reader.h"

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

// A null is how a table with shared columns says that a row lacks one.
Column column(const Json& row, std::string_view name) {
  const Json* value = find_column(row, name);
  if (value == nullptr || value->is_null()) return {};
  auto entry = row.begin();
  while (&*entry != value) ++entry;
  return {entry.key(), value};
}

// For what a row may do without, where an empty cell says the same as none.
Column extra(const Json& row, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Column found = column(row, name);
    if (!found) continue;
    const auto* text = found.value->get_ptr<const std::string*>();
    if (text == nullptr || !text->empty()) return found;
  }
  return {};
}

std::string quote_names(std::span<const std::string> names) {
  constexpr size_t kMostNames = 12;
  return fmt::format("`{:.40}`{}",
                     fmt::join(names.first(std::min(names.size(), kMostNames)), "`, `"),
                     names.size() > kMostNames ? " and more" : "");
}

std::vector<std::string> filled_columns(const Json& row) {
  std::vector<std::string> names;
  for (const auto& [name, value] : row.items()) {
    if (!value.is_null()) names.push_back(name);
  }
  return names;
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

// Leaves out `taken`, the column that another role has.
Column detect(const Json& row, const Role& role, const Column& taken = {}) {
  if (const Column own = column(row, role.name); own && own.value != taken.value) return own;
  Column chosen;
  for (const std::string_view name : role.synonyms) {
    const Column found = column(row, name);
    if (!found || found.value == taken.value) continue;
    if (chosen) {
      throw InputError("either `{}` or `{}` could be the {}; choose with data.columns.{}",
                       chosen.name, found.name, role.name, role.name);
    }
    chosen = found;
  }
  return chosen;
}

// A column called `conversation` may as well hold an id or a title.
Column detect_messages(const Json& row) {
  const Column found = detect(row, kMessages);
  if (!found || found.name == kMessages.name || found.value->is_array()) return found;
  const auto* text = found.value->get_ptr<const std::string*>();
  return text != nullptr && trim(*text).starts_with('[') ? found : Column{};
}

Layout chat_layout(const Json& row, Column messages) {
  return {.form = Form::kChat,
          .system = extra(row, {"system", "system_prompt"}),
          .messages = messages,
          .tools = extra(row, {"tools"})};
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
    if (!layout.prompt) layout.prompt = detect(row, {"input"}, layout.completion);
    if (layout.prompt && layout.prompt.value == column(row, "instruction").value) {
      layout.form = Form::kInstruction;
      layout.context = extra(row, {"input", "context"});
      layout.history = extra(row, {"history"});
    }
  }
  const auto is_list = [](const Column& side) { return side && side.value->is_array(); };
  const bool turns = chat || is_list(layout.prompt) || is_list(layout.completion);
  if (turns || layout.form == Form::kInstruction) {
    layout.system = extra(row, {"system", "system_prompt"});
  }
  if (turns) layout.tools = extra(row, {"tools"});
  return layout;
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

}  // namespace

Layout find_layout(const Json& row, const config::Columns& named, bool chat) {
  if (!row.is_object()) {
    throw InputError("the row is a JSON {}; it must be an object of columns", row.type_name());
  }
  if (named.text) return {.text = named_column(row, kText, *named.text)};
  if (named.messages) return chat_layout(row, named_column(row, kMessages, *named.messages));
  const bool pair_is_named = named.prompt || named.completion;
  if (!pair_is_named) {
    if (const Column ids = column(row, "input_ids")) return tokens_layout(row, ids);
    if (column(row, "chosen") && column(row, "rejected")) {
      throw InputError(
          "`chosen` and `rejected` need `task: dpo`; to train on the chosen "
          "answers alone, set data.columns to {{completion: chosen}}, or to {{messages: chosen}} "
          "if they are whole chats");
    }
    if (const Column messages = detect_messages(row)) return chat_layout(row, messages);
  }
  const Layout pair = pair_layout(row, named, chat);
  if (pair.prompt && pair.completion) return pair;
  if (!pair_is_named) {
    if (const Column text = detect(row, kText)) return {.text = text};
  }
  refuse_row(row, pair);
}

Layout find_prompt_layout(const Json& row, const config::Columns& named, bool chat) {
  if (!row.is_object() || named.text || named.messages) return find_layout(row, named, chat);
  // Several columns may look like answers, which only the rewards read.
  Json asked = row;
  for (const std::string_view name : kCompletion.synonyms) {
    const Column found = column(row, name);
    if (found && found.name != named.prompt) asked.erase(std::string(found.name));
  }
  const Layout found = pair_layout(asked, {.prompt = named.prompt}, chat);
  if (found.prompt) {
    Layout layout{.form = found.form};
    for (Column Layout::* part :
         {&Layout::prompt, &Layout::context, &Layout::system, &Layout::history, &Layout::tools}) {
      if (found.*part) layout.*part = column(row, (found.*part).name);
    }
    return layout;
  }
  if (const Column messages = detect_messages(row)) return chat_layout(row, messages);
  if (const Column text = detect(row, kText)) return {.form = Form::kPair, .prompt = text};
  throw InputError(
      "no column `prompt` or `messages`; {}; name the prompt's with data.columns.prompt",
      what_it_has(row));
}

std::array<Layout, 2> find_preference_layouts(const Json& row, const config::Columns& named,
                                              bool chat) {
  if (!row.is_object()) find_layout(row, named, chat);
  const auto side = [&](const char* role, const std::optional<std::string>& name) {
    const Column answer = name ? named_column(row, {role}, *name) : column(row, role);
    if (!answer) {
      throw InputError(
          "no column `{0}`, which DPO needs; {1}; add one, or name it with data.columns.{0}", role,
          what_it_has(row));
    }
    // A list that starts before the assistant speaks holds the prompt too.
    if (answer.value->is_array() && answer.value->size() > 1 && answer.value->front().is_object() &&
        answer.value->front().value("role", Json()) != "assistant") {
      return chat_layout(row, answer);
    }
    return pair_layout(row, {.prompt = named.prompt, .completion = std::string(answer.name)}, chat);
  };
  return {side("chosen", named.chosen), side("rejected", named.rejected)};
}

std::string describe_layout(const Json& row, const Layout& layout) {
  std::vector<std::string> chosen;
  for (const auto& [role, found] : {std::pair{kText.name, layout.text},
                                    {kPrompt.name, layout.prompt},
                                    {kCompletion.name, layout.completion},
                                    {kMessages.name, layout.messages}}) {
    if (found && found.name != role)
      chosen.push_back(fmt::format("{} from `{}`", role, found.name));
  }
  const std::array read = {layout.text,    layout.prompt,         layout.completion,
                           layout.context, layout.system,         layout.history,
                           layout.tools,   layout.messages,       layout.input_ids,
                           layout.labels,  layout.attention_mask, layout.completion_mask};
  std::vector<std::string> unread = filled_columns(row);
  std::erase_if(unread, [&](const std::string& name) {
    return std::ranges::count(read, name, &Column::name) > 0 || !extra(row, {name});
  });
  std::string description = fmt::format("{}", fmt::join(chosen, ", "));
  if (unread.empty()) return description;
  return description + (chosen.empty() ? "" : "; ") + "not read: " + quote_names(unread);
}

}  // namespace hone::data
