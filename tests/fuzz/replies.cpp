// What a model writes, in each family's format. Its parts must not depend on where it is cut.
#include "hone/text/replies.h"

#include "fuzz/target.h"
#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::fuzz {
namespace {

void read_reply(std::string_view input) {
  const Json tools = parse_json(
      R"([{"function": {"name": "f", "parameters": {"properties": {"x": {"type": "string"}}}}}])",
      "tools");
  const std::string reply = text::repair_utf8(input);
  for (const char* sign :
       {"<tool_call>", "<|tool_call><channel|>", "<｜tool▁sep｜>", "[TOOL_CALLS]",
        "<|tool_call_start|>", "\"parameters\": ", "<|channel|>"}) {
    static const text::Tokenizer bytes = text::Tokenizer::bytes();
    static std::map<std::string, text::ReplyFormat> formats;
    if (!formats.contains(sign))
      formats[sign] = text::ReplyFormat::of(bytes.with({.chat_templates = {{"default", sign}}}));
    const auto parts_in_pieces = [&](size_t size) {
      text::ReplyParser parser(formats[sign], tools, "assistant");
      text::ReplyParts parts;
      for (size_t at = 0; at < reply.size();) {
        const size_t start = at;
        while (at < reply.size() && at - start < size) text::next_character(reply, at);
        parts.append(parser.push(std::string_view(reply).substr(start, at - start)));
      }
      parts.append(parser.finish());
      return dump_json({parts.reasoning, parts.content, parts.calls});
    };
    require(parts_in_pieces(1) == parts_in_pieces(reply.size()),
            "the pieces change a reply under {}", sign);
  }
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
std::vector<std::string> reply_seeds() {
  return {R"(<think> a </think> b <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>)",
          "<tool_call><function=f><parameter=x>\n1\n</parameter></function></tool_call>",
          "<tool_call>f<arg_key>y</arg_key><arg_value>[1, 'a']</arg_value></tool_call>",
          R"(<|channel>thought a<channel|><|tool_call>call:f{x:<|"|>a<|"|>,y:{z:[1]}}<tool_call|>)",
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{}\n```<"
          "｜tool▁call▁end｜><｜tool▁calls▁end｜>",
          R"([TOOL_CALLS]f[ARGS]{}[TOOL_CALLS] [{"name": "f", "arguments": "{}"}])",
          R"(<|tool_call_start|>[f(x='a\'', y=None), f()]<|tool_call_end|>)",
          R"(<|python_tag|>{"name": "f", "parameters": {}})",
          "<|channel|>analysis<|message|>a<|end|> to=functions.f<|channel|>c<|message|>{}"};
}
// NOLINTEND(bugprone-suspicious-missing-comma)

const bool kReplies = declare({read_reply, reply_seeds});

}  // namespace
}  // namespace hone::fuzz
