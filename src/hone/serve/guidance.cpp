#include "hone/serve/guidance.h"

#include "hone/base/strings.h"
#include "hone/serve/api_error.h"
#include "hone/text/messages.h"

namespace hone::serve {
namespace {

using Expect = text::ReplyParser::Expect;

Json alternative(Json schema, const std::string& before = "", const std::string& after = "") {
  return {{"before", before}, {"schema", std::move(schema)}, {"after", after}};
}

void read_format(Parameters& parameters, Guidance& guidance) {
  const Json* format = parameters.object("response_format");
  const Json type = format != nullptr ? format->value("type", Json()) : Json("text");
  if (const Json* grammar = parameters.find("grammar")) {
    if (!grammar->is_string() || type != "text")
      throw ApiError({400, "grammar"},
                     "grammar: give a text in GBNF or Lark, and no `response_format`");
    guidance.source = {{"grammar", *grammar}};
    guidance.parameter = "grammar";
  }
  if (type == "text") return;
  const Json::json_pointer place(type == "json_object" ? "/schema" : "/json_schema/schema");
  Json schema = type == "json_object" ? Json{{"type", "object"}} : Json();
  if (format->contains(place)) schema = format->at(place);
  if ((type != "json_object" && type != "json_schema") || !schema.is_object()) {
    throw ApiError({400, "response_format"},
                   "response_format: give the `type` text, json_object, or json_schema with an "
                   "object in `json_schema.schema`");
  }
  guidance.source = {{"alternatives", Json::array({alternative(schema)})}};
  guidance.parameter = "response_format";
}

Json read_tools(Parameters& parameters, const Offer& offer) {
  const Json* given = parameters.find("tools");
  if (given == nullptr || *given == Json::array()) return {};
  Json tools;
  try {
    tools = text::normalize_tools(given);
  } catch (const InputError& error) {
    throw ApiError({400, "tools"}, "{}", error.what());
  }
  for (size_t i = 0; i < tools.size(); ++i) {
    if (!text::name_of_tool(tools[i]).is_string())
      throw ApiError({400, "tools"}, "tools[{}]: give a tool of the type `function`, with a `name`",
                     i);
  }
  if (!offer.tokenizer.has_chat_template() || !offer.format.has_calls) {
    throw ApiError({400, "tools"},
                   "tools: the model's chat template has no calls that hone can read; leave them "
                   "out, or use another model");
  }
  return tools;
}

// A call that is demanded is written as plain JSON, whatever the family's own form.
void demand_call(const Json& choice, Guidance& guidance) {
  const Json wanted = text::name_of_tool(choice);
  Json alternatives = Json::array();
  for (const Json& tool : guidance.tools) {
    const Json name = text::name_of_tool(tool);
    if (choice != "required" && name != wanted) continue;
    Json schema = tool["function"].value("parameters", Json());
    if (!schema.is_object() || schema.empty()) schema = {{"additionalProperties", false}};
    schema["type"] = "object";
    alternatives.push_back(
        alternative(schema, fmt::format(R"({{"name": {}, "arguments": )", dump_json(name)), "}"));
  }
  if (alternatives.empty()) {
    throw ApiError({400, "tool_choice"},
                   "tool_choice: give `none` or `auto`, or with `tools` also `required` or one of "
                   "their functions");
  }
  guidance.source = {{"alternatives", std::move(alternatives)}};
  guidance.parameter = "tools";
  guidance.expect = Expect::kCalls;
}

}  // namespace

Guidance Guidance::read(Parameters& parameters, const Offer& offer, bool is_chat) {
  Guidance guidance;
  read_format(parameters, guidance);
  if (!guidance.source.is_null()) guidance.expect = Expect::kContent;
  if (!is_chat) return guidance;

  guidance.tools = read_tools(parameters, offer);
  const Json* given = parameters.find("tool_choice");
  const Json choice = given != nullptr ? *given : Json("auto");
  guidance.may_call = !guidance.tools.is_null() && choice != "none";
  guidance.calls_once =
      parameters.find("parallel_tool_calls") != nullptr && !parameters.flag("parallel_tool_calls");
  if (choice != "auto" && choice != "none") {
    demand_call(choice, guidance);
  } else if (guidance.may_call && !guidance.source.is_null()) {
    guidance.expect = Expect::kAnything;
    guidance.call_token = offer.tokenizer.id_of(std::string(offer.format.call_start));
    if (!guidance.call_token) {
      throw ApiError({400, guidance.parameter},
                     "{}: this model has no token that starts a call, so it cannot be enforced "
                     "beside `tools`; set `tool_choice` to `none` or `required`",
                     guidance.parameter);
    }
  }
  return guidance;
}

std::string Guidance::start_of_reply(const text::ReplyFormat& format,
                                     std::string_view end_of_prompt) const {
  if (source.is_null() || trim(end_of_prompt).ends_with(format.reasoning_start)) return "";
  if (format.has_channels) return "<|channel|>final<|message|>";
  if (expect != Expect::kCalls) return "";
  if (format.syntax == text::CallSyntax::kTagged)
    return std::string(format.call_start) + (format.breaks_line ? "\n" : "");
  return format.syntax == text::CallSyntax::kJson ? std::string(format.call_start) : "";
}

void Guidance::compile(Grammars& grammars, const Offer& offer) {
  if (!source.is_null()) grammar = grammars.compile(offer, source, parameter);
}

}  // namespace hone::serve
