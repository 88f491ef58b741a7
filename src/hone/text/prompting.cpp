#include "hone/text/prompting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "hone/base/error.h"

namespace hone::text {
namespace {

constexpr std::array<std::string_view, 4> kFormNames = {"unknown", "chat", "plain", "headings"};

constexpr std::string_view kCloseReplies =
    "{%- set closed = namespace(messages=[]) %}{%- for message in messages %}"
    "{%- set closed.messages = closed.messages + "
    "[{'role': 'assistant', 'content': message['content'] + eos_token} "
    "if message['role'] == 'assistant' and message['content'] is string "
    "and not message['tool_calls'] else message] %}"
    "{%- endfor %}{%- set messages = closed.messages %}";

// Jinja reads JSON, but for null.
std::string jinja_literal(const Json& value) {
  if (value.is_null()) return "none";
  if (!value.is_structured()) return dump_json(value);
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back((value.is_object() ? dump_json(key) + ": " : "") + jinja_literal(item));
  return value.is_object() ? fmt::format("{{{} }}", fmt::join(items, ", "))
                           : fmt::format("[{}]", fmt::join(items, ", "));
}

// It has no line break, so the template's errors keep their line numbers.
std::string preamble_of(const Prompting& prompting) {
  std::string text;
  if (prompting.system) {
    text +=
        "{%- if not messages or messages[0]['role'] != 'system' %}"
        "{%- set messages = [{'role': 'system', 'content': " +
        dump_json(*prompting.system) + "}] + messages %}{%- endif %}";
  }
  for (const auto& [name, value] : prompting.template_kwargs.items()) {
    text += fmt::format("{{%- if {0} is not defined %}}{{%- set {0} = {1} %}}{{%- endif %}}", name,
                        jinja_literal(value));
  }
  if (prompting.closes_replies) text += kCloseReplies;
  // A block tag would swallow a line break with which the template begins.
  return text.empty() ? text : text + "{{ '' }}";
}

}  // namespace

Json Prompting::to_json() const {
  Json saved = Json::object();
  if (form != Form::kUnknown) saved["form"] = kFormNames.at(static_cast<size_t>(form));
  if (system) saved["system"] = *system;
  if (!template_kwargs.empty()) saved["chat_template_kwargs"] = template_kwargs;
  if (closes_replies) saved["closes_replies"] = true;
  if (tokenize_apart) saved["tokenize_apart"] = true;
  if (!columns.empty()) saved["columns"] = columns;
  if (!derive.empty()) saved["derive"] = derive;
  if (!date.empty()) saved["date"] = date;
  if (!labels.empty()) saved["labels"] = labels;
  return saved;
}

Prompting Prompting::from_json(const Json& saved) {
  const auto texts = [&](const char* key) {
    Json map = saved.value(key, Json::object());
    if (!map.is_object() || !std::ranges::all_of(map, &Json::is_string))
      throw InputError("`{}` must be a map of texts", key);
    return map;
  };
  const auto* name = std::ranges::find(kFormNames, saved.value("form", "unknown"));
  if (name == kFormNames.end())
    throw InputError("`form` must be one of {}", fmt::join(kFormNames, ", "));
  Prompting prompting;
  prompting.form = static_cast<Form>(name - kFormNames.begin());
  if (saved.contains("system")) prompting.system = saved["system"].get<std::string>();
  prompting.template_kwargs = saved.value("chat_template_kwargs", Json::object());
  check_template_kwargs(prompting.template_kwargs);
  prompting.closes_replies = saved.value("closes_replies", false);
  prompting.tokenize_apart = saved.value("tokenize_apart", false);
  prompting.columns = texts("columns");
  prompting.derive = texts("derive");
  prompting.date = saved.value("date", "");
  prompting.labels = saved.value("labels", prompting.labels);
  return prompting;
}

std::string Prompting::built_into(const std::string& chat_template) const {
  return preamble_of(*this) + chat_template;
}

std::string Prompting::taken_out_of(const std::string& chat_template) const {
  const std::string preamble = preamble_of(*this);
  return chat_template.substr(chat_template.starts_with(preamble) ? preamble.size() : 0);
}

void check_template_kwargs(const Json& kwargs) {
  if (!kwargs.is_object()) {
    throw InputError("it is a JSON {}; give a map, such as {{enable_thinking: false}}",
                     kwargs.type_name());
  }
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (const auto& [name, value] : kwargs.items()) {
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
        !std::ranges::all_of(name, is_in_name)) {
      throw InputError("{:?} cannot be a variable; use letters, digits and _", name);
    }
    if (name == "messages" || name == "add_generation_prompt")
      throw InputError("hone gives the template `{}` itself; remove it", name);
  }
}

}  // namespace hone::text
