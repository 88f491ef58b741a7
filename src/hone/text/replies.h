#pragma once

#include <nlohmann/json.hpp>

#include <span>
#include <string>

#include "hone/text/tokenizer.h"
#include "hone/text/tool_calls.h"

// From what a model writes to the parts of a message: reasoning, content and calls of tools.
namespace hone::text {

// The markers of a family's replies.
struct ReplyFormat {
  // Known by the markers that the chat template holds.
  static ReplyFormat of(const Tokenizer& tokenizer);

  // Whether the text needs this token, which is otherwise left out if it is a control token.
  bool is_marker(std::string_view token) const;

  bool has_calls = false;
  CallSyntax syntax = CallSyntax::kJson;
  // Without a start, a reply that is one JSON object is a call. Without an end, a call lasts until
  // the next.
  std::string_view call_start, call_end;
  std::string_view reasoning_start = "<think>";
  std::string_view reasoning_end = "</think>";
  bool breaks_line = false;   // After the start of a call.
  bool has_channels = false;  // gpt-oss: each part has a header that says what it is.
};

// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct ReplyParts {
  std::string reasoning;
  std::string content;
  Json calls = Json::array();  // [{name, arguments}]
  int malformed = 0;           // Calls that could not be read, and are in the content.

  void append(const ReplyParts& more);
  bool is_empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
};

// Takes a reply piece by piece, and gives what is certain so far. The sum does not depend on where
// the pieces are cut. What looks like a call and is none stays in the content.
class ReplyParser {
 public:
  enum class Expect {
    kAnything,
    kContent,  // After any reasoning that the prompt has begun, there are no markers.
    kCalls,    // After that reasoning, the rest is CallSyntax::kJson.
  };

  // Without `tools`, which are as normalize_tools() gives them, there are no calls.
  ReplyParser(const ReplyFormat& format, Json tools, std::string_view end_of_prompt,
              Expect expect = Expect::kAnything);

  ReplyParts push(std::string_view text);
  ReplyParts finish();
  bool is_reasoning() const { return state_ == State::kReasoning; }

 private:
  enum class State { kStart, kHeader, kReasoning, kContent, kCall };

  void enter(State state);
  // Each is false if it needs more text.
  bool advance();
  bool read_start();
  bool read_header();
  bool read_prose(std::string& part, std::string_view end, State next);
  bool read_call();

  void take_call(std::string_view body, std::string_view written);

  ReplyFormat format_;
  Json tools_;
  Expect expect_;
  State state_ = State::kStart;
  std::string pending_;
  size_t searched_ = 0;  // Of pending_, for the marker that ends the state.
  bool trims_ = false;   // Space that follows a marker is not a part of the text.
  bool has_ended_ = false;
  std::string opening_;  // Of the call at hand: its marker, or under channels its name.
  ReplyParts parts_;
};

// What a parser is to be told of a prompt.
std::string end_of_prompt(const Tokenizer& tokenizer, std::span<const int32_t> prompt);

// A whole reply, without its stop token.
ReplyParts parse_reply(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                       std::span<const int32_t> reply, const Json& tools);

}  // namespace hone::text
