#include "hone/text/tool_calls.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/text/jinja/strings.h"

namespace hone::text {
namespace {

[[noreturn]] void reject_call() { throw InputError("not a call"); }

Json json_in(std::string_view text) { return parse_json(text, "a call"); }

// Reads a text from left to right.
class CallCursor {
 public:
  explicit CallCursor(std::string_view text) : rest_(trim(text)) {}

  bool has_ended() const { return trim(rest_).empty(); }
  std::string_view rest() const { return rest_; }

  // After any space.
  bool takes(std::string_view word) {
    const std::string_view next = jinja::strip(rest_, jinja::Side::kLeft);
    if (!next.starts_with(word)) return false;
    rest_ = next.substr(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!takes(word)) reject_call();
  }

  // And takes the marker too.
  std::string_view until(std::string_view marker) {
    const size_t end = rest_.find(marker);
    if (end == std::string_view::npos) reject_call();
    return std::exchange(rest_, rest_.substr(end + marker.size())).substr(0, end);
  }

  // JSON, or what Python or Gemma writes for it.
  Json literal(int depth = 0) {
    if (depth > kMaxJsonDepth) reject_call();
    if (takes(kGemmaQuote)) return until(kGemmaQuote);
    if (takes("\"")) return quoted('"');
    if (takes("'")) return quoted('\'');
    if (takes("{")) return entries(":", "}", depth);
    if (takes("[")) {
      Json list = Json::array();
      while (!takes("]")) {
        list.push_back(literal(depth + 1));
        takes(",");
      }
      return list;
    }
    const std::string word = lowercase(trim(up_to_any(",)]}")));
    return word == "none" ? Json() : json_in(word);
  }

  // The keys may have quotes or none.
  Json entries(std::string_view separator, std::string_view end, int depth = 0) {
    Json map = Json::object();
    while (!takes(end)) {
      const std::string_view next = jinja::strip(rest_, jinja::Side::kLeft);
      const bool is_quoted = next.starts_with(kGemmaQuote) || next.find_first_of("\"'") == 0;
      const std::string key =
          is_quoted ? literal().get<std::string>() : std::string(trim(up_to_any(separator)));
      expect(separator);
      map[key] = literal(depth + 1);
      takes(",");
    }
    return map;
  }

 private:
  static constexpr std::string_view kGemmaQuote = "<|\"|>";

  std::string_view up_to_any(std::string_view characters) {
    const size_t end = std::min(rest_.find_first_of(characters), rest_.size());
    return std::exchange(rest_, rest_.substr(end)).substr(0, end);
  }

  // By way of a JSON string, whose escapes are Python's usual ones.
  Json quoted(char quote) {
    std::string json = "\"";
    for (size_t i = 0; i < rest_.size(); ++i) {
      const char c = rest_[i];
      if (c == quote) {
        rest_.remove_prefix(i + 1);
        return json_in(json + '"');
      }
      if (c == '\\' && i + 1 < rest_.size()) {
        const char escaped = rest_[++i];
        if (escaped != '\'') json += '\\';
        json += escaped;
      } else if (c == '"' || static_cast<uint8_t>(c) < ' ') {
        json += fmt::format("\\u{:04x}", c);
      } else {
        json += c;
      }
    }
    reject_call();
  }

  std::string_view rest_;
};

Json make_call(std::string_view name, Json arguments) {
  if (arguments.is_string()) arguments = json_in(arguments.get<std::string>());
  name = trim(name);
  if (name.empty() || name.find_first_of(" \n<>{}") != std::string_view::npos ||
      !arguments.is_object())
    reject_call();
  return {{"name", name}, {"arguments", std::move(arguments)}};
}

Json json_calls(std::string_view text) {
  const Json written = json_in(text);
  Json calls = Json::array();
  for (const Json& call : written.is_array() ? written : Json::array({written})) {
    if (!call.is_object() || !call.value("name", Json()).is_string()) reject_call();
    calls.push_back(make_call(call["name"].get<std::string>(),
                              call.value("arguments", call.value("parameters", Json::object()))));
  }
  return calls;
}

bool takes_text(const Json& tools, std::string_view function, const std::string& parameter) {
  const auto is_text = [](const Json& schema) {
    const Json type = schema.is_object() ? schema.value("type", Json()) : Json();
    return type == "string" || (type.is_array() && std::ranges::count(type, Json("string")) > 0);
  };
  const Json::json_pointer place =
      Json::json_pointer("/function/parameters/properties") / parameter;
  return std::ranges::any_of(tools, [&](const Json& tool) {
    if (name_of_tool(tool) != Json(function) || !tool.contains(place)) return false;
    const Json& schema = tool[place];
    return is_text(schema) ||
           (schema.contains("anyOf") && std::ranges::any_of(schema["anyOf"], is_text));
  });
}

Json typed_value(std::string_view text, bool is_text) {
  try {
    CallCursor cursor(text);
    if (Json value = is_text ? Json(text) : cursor.literal(); is_text || cursor.has_ended())
      return value;
  } catch (const InputError&) {
    return text;
  }
  return text;
}

Json tagged_calls(std::string_view text, const Json& tools) {
  if (trim(text).find_first_of("{[") == 0) return json_calls(text);
  CallCursor cursor(text);
  Json arguments = Json::object();
  std::string_view name;
  if (cursor.takes("<function=")) {
    name = cursor.until(">");
    while (cursor.takes("<parameter=")) {
      const std::string key(cursor.until(">"));
      std::string_view value = cursor.until("</parameter>");
      if (value.starts_with('\n')) value.remove_prefix(1);
      if (value.ends_with('\n')) value.remove_suffix(1);
      arguments[key] = typed_value(value, takes_text(tools, name, key));
    }
    cursor.expect("</function>");
  } else {
    const size_t end = std::min(text.find("<arg_key>"), text.size());
    name = trim(text.substr(0, end));
    for (cursor = CallCursor(text.substr(end)); cursor.takes("<arg_key>");) {
      const std::string key(cursor.until("</arg_key>"));
      cursor.expect("<arg_value>");
      arguments[key] = typed_value(cursor.until("</arg_value>"), takes_text(tools, name, key));
    }
  }
  if (!cursor.has_ended()) reject_call();
  return Json::array({make_call(name, std::move(arguments))});
}

Json mistral_calls(std::string_view text) {
  if (trim(text).starts_with('[')) return json_calls(text);
  CallCursor cursor(text);
  const std::string_view head = cursor.until("[ARGS]");
  return Json::array({make_call(head.substr(0, head.find("[CALL_ID]")), json_in(cursor.rest()))});
}

Json deepseek_calls(std::string_view text) {
  Json calls = Json::array();
  CallCursor cursor(text);
  while (cursor.takes("<｜tool▁call▁begin｜>")) {
    std::string_view name = cursor.until("<｜tool▁sep｜>");
    std::string_view arguments = trim(cursor.until("<｜tool▁call▁end｜>"));
    if (arguments.ends_with("```")) {
      CallCursor fenced(arguments.substr(0, arguments.size() - 3));
      name = fenced.until("```json");
      arguments = fenced.rest();
    }
    calls.push_back(make_call(name, json_in(arguments)));
  }
  if (!cursor.has_ended()) reject_call();
  return calls;
}

Json python_calls(std::string_view text) {
  Json calls = Json::array();
  CallCursor cursor(text);
  const bool is_list = cursor.takes("[");
  while (!(is_list ? cursor.takes("]") : cursor.has_ended())) {
    const std::string_view name = cursor.until("(");
    calls.push_back(make_call(name, cursor.entries("=", ")")));
    cursor.takes(",");
  }
  if (!cursor.has_ended()) reject_call();
  return calls;
}

Json gemma_calls(std::string_view text) {
  CallCursor cursor(text);
  cursor.expect("call:");
  const std::string_view name = cursor.until("{");
  Json call = make_call(name, cursor.entries(":", "}"));
  if (!cursor.has_ended()) reject_call();
  return Json::array({std::move(call)});
}

Json calls_in(CallSyntax syntax, std::string_view text, const Json& tools) {
  switch (syntax) {
    case CallSyntax::kTagged:
      return tagged_calls(text, tools);
    case CallSyntax::kMistral:
      return mistral_calls(text);
    case CallSyntax::kDeepSeek:
      return deepseek_calls(text);
    case CallSyntax::kPython:
      return python_calls(text);
    case CallSyntax::kGemma:
      return gemma_calls(text);
    case CallSyntax::kJson:
      break;
  }
  return json_calls(text);
}

}  // namespace

Json name_of_tool(const Json& tool) {
  const Json::json_pointer name("/function/name");
  return tool.contains(name) ? tool[name] : Json();
}

std::optional<Json> parse_calls(CallSyntax syntax, std::string_view text, const Json& tools) {
  try {
    Json calls = calls_in(syntax, text, tools);
    if (!calls.empty()) return calls;
  } catch (const InputError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace hone::text
