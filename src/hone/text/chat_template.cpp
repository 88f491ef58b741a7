#include "hone/text/chat_template.h"

#include "hone/base/error.h"
#include "hone/text/jinja/parser.h"

namespace hone::text {

using jinja::Value;

ChatTemplate::ChatTemplate(const NamedTexts& sources, NamedTexts tokens)
    : tokens_(std::move(tokens)) {
  for (const auto& [name, source] : sources) variants_[name].source = source;
}

bool ChatTemplate::uses_tool_template(const Value& tools) const {
  return !tools.is_absent() && variants_.contains("tool_use");
}

ChatTemplate::Variant& ChatTemplate::choose(const Value& tools) const {
  const auto found = variants_.find(uses_tool_template(tools) ? "tool_use" : "default");
  if (found == variants_.end()) {
    throw InputError("no chat template is named `default`; save one as chat_template.jinja");
  }
  Variant& variant = found->second;
  std::call_once(variant.parsed, [&] {
    try {
      variant.program = jinja::parse(variant.source);
    } catch (const InputError& error) {
      variant.parse_error = error.what();
    }
  });
  return variant;
}

jinja::Rendering ChatTemplate::render(std::span<const Value> messages, const Value& tools,
                                      bool add_generation_prompt, const Json* further) const {
  const Variant& variant = choose(tools);
  if (variant.parse_error) {
    throw InputError(
        "chat template, {}; correct chat_template.jinja, or set tokenizer.chat_template",
        *variant.parse_error);
  }
  jinja::Variables variables = {{"messages", Value::list({messages.begin(), messages.end()})},
                                {"add_generation_prompt", Value(add_generation_prompt)},
                                {"tools", tools},
                                {"documents", Value(jinja::None{})}};
  for (const auto& [name, token] : tokens_) variables.emplace_back(name, Value::borrow(token));
  if (further != nullptr && further->is_object()) {
    for (const auto& [name, value] : further->get_ref<const Json::object_t&>()) {
      variables.emplace_back(name, Value::from_json(value));
    }
  }
  try {
    return jinja::render(variant.program, variables, now_);
  } catch (const InputError& error) {
    throw InputError("chat template, {}", error.what());
  }
}

const TurnLayout& ChatTemplate::layout(const Tokenizer& tokenizer, const Value& tools) const {
  Variant& variant = choose(tools);
  std::call_once(variant.probed, [&] {
    // Not the caller's tools: the layout must not depend on which row comes first.
    const Value no_tools = uses_tool_template(tools) ? Value::list({}) : Value(jinja::None{});
    variant.layout = probe_layout(tokenizer, [&](std::span<const Value> messages, bool prompt) {
      return render(messages, no_tools, prompt);
    });
  });
  return variant.layout;
}

}  // namespace hone::text
