#pragma once

#include <ctime>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "hone/text/jinja/render.h"
#include "hone/text/tokenizer_files.h"
#include "hone/text/turns.h"

namespace hone::text {

// A tokenizer's chat templates. Each is parsed on first use, so that one which is not supported
// does not stand in the way of plain text.
class ChatTemplate {
 public:
  ChatTemplate(const NamedTexts& sources, NamedTexts tokens);

  // `tools` is a list, or None.
  jinja::Rendering render(std::span<const jinja::Value> messages, const jinja::Value& tools,
                          bool add_generation_prompt, const Json* further = nullptr) const;

  // `tokenizer` must be the one that owns this template.
  const TurnLayout& layout(const Tokenizer& tokenizer, const jinja::Value& tools) const;

 private:
  struct Variant {
    std::string source;
    std::once_flag parsed;
    jinja::Block program;
    std::optional<std::string> parse_error;
    std::once_flag probed;
    TurnLayout layout;
  };

  bool uses_tool_template(const jinja::Value& tools) const;
  Variant& choose(const jinja::Value& tools) const;

  mutable std::map<std::string, Variant, std::less<>> variants_;
  NamedTexts tokens_;
  std::time_t now_ = std::time(nullptr);  // One date for all rows, even across midnight.
};

}  // namespace hone::text
