#pragma once

#include <optional>
#include <string_view>

#include "hone/base/json.h"

// The ways in which models write a call of a tool, between the markers that set it apart.
namespace hone::text {

enum class CallSyntax {
  kJson,      // {"name": "f", "arguments": {"x": 1}}, or a list of those
  kTagged,    // That, or <function=f><parameter=x>1</parameter>, or f<arg_key>x</arg_key>...
  kMistral,   // That list, or f[ARGS]{"x": 1}
  kDeepSeek,  // f<｜tool▁sep｜>{"x": 1}, or with the name and a fenced block after the separator
  kPython,    // f(x=1), or several
  kGemma,     // call:f{x:1}
};

// Of a tool as normalize_tools() gives it; null if it has none.
Json name_of_tool(const Json& tool);

// [{name, arguments}], or nothing if the text is not well formed. Where a syntax writes 1 and "1"
// alike, the parameter's type in `tools` decides. Those are as normalize_tools() gives them.
std::optional<Json> parse_calls(CallSyntax syntax, std::string_view text, const Json& tools);

}  // namespace hone::text
