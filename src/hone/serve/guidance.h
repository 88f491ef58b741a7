#pragma once

#include "hone/serve/grammars.h"
#include "hone/serve/parameters.h"

namespace hone::serve {

// What an answer may be: the tools that it can call, and the grammar that it must follow.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Guidance {
  // From `response_format` and `grammar`, and in a chat `tools` and the keys beside it.
  static Guidance read(Parameters& parameters, const Offer& offer, bool is_chat);
  // What the model would write before the part that the grammar has, and so goes into the prompt.
  std::string start_of_reply(const text::ReplyFormat& format, std::string_view end_of_prompt) const;
  // Comes last, when nothing else of the request can be refused.
  void compile(Grammars& grammars, const Offer& offer);

  Json tools;  // For the prompt; null if there are none.
  bool may_call = false;
  bool calls_once = false;
  text::ReplyParser::Expect expect = text::ReplyParser::Expect::kAnything;

  Json source;  // Of the grammar, as Grammars::compile() takes it; null if there is none.
  const char* parameter = nullptr;  // That gave it.
  std::shared_ptr<const Grammars::Compiled> grammar;
  std::optional<int32_t> call_token;  // An answer that starts with it is free of the grammar.
};

}  // namespace hone::serve
