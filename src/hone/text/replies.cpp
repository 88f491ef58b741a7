#include "hone/text/replies.h"

#include <algorithm>
#include <array>
#include <utility>

#include "hone/base/strings.h"
#include "hone/text/jinja/strings.h"
#include "hone/text/tokenizer_files.h"

namespace hone::text {
namespace {

constexpr std::string_view kHeaderEnd = "<|message|>";
constexpr std::string_view kPartEnd = "<|end|>";
constexpr size_t kNoMarker = std::string::npos;

struct CallMarkers {
  std::string_view sign;  // In the template.
  CallSyntax syntax;
  std::string_view start, end;
};

constexpr auto kCallMarkers = std::to_array<CallMarkers>({
    {"<|tool_call>", CallSyntax::kGemma, "<|tool_call>", "<tool_call|>"},
    {"<｜tool▁sep｜>", CallSyntax::kDeepSeek, "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
    {"[TOOL_CALLS]", CallSyntax::kMistral, "[TOOL_CALLS]", ""},
    {"<|tool_call_start|>", CallSyntax::kPython, "<|tool_call_start|>", "<|tool_call_end|>"},
    {"<|tool_list_start|>", CallSyntax::kPython, "<|tool_call_start|>", "<|tool_call_end|>"},
    {"<function_calls>", CallSyntax::kPython, "<function_calls>", "</function_calls>"},
    {"<tool_call>", CallSyntax::kTagged, "<tool_call>", "</tool_call>"},
    {"<|tool_call|>", CallSyntax::kJson, "<|tool_call|>", "<|/tool_call|>"},
    {"\"parameters\": ", CallSyntax::kJson, "", ""},
});

// Where the text ends in the beginning of the marker, or else its size.
size_t start_of_partial(std::string_view text, std::string_view marker) {
  size_t at = text.size() - std::min(text.size(), marker.size());
  while (at < text.size() && !marker.starts_with(text.substr(at))) ++at;
  return at;
}

}  // namespace

ReplyFormat ReplyFormat::of(const Tokenizer& tokenizer) {
  if (!tokenizer.has_chat_template()) return {};
  const auto holds = [&](std::string_view sign) {
    return std::ranges::any_of(tokenizer.files().chat_templates, [&](const auto& named) {
      return named.second.find(sign) != kNoMarker;
    });
  };
  if (holds("<|channel|>")) {
    return {
        .has_calls = true, .call_end = kPartEnd, .reasoning_end = kPartEnd, .has_channels = true};
  }
  ReplyFormat format;
  if (const auto* found = std::ranges::find_if(kCallMarkers, holds, &CallMarkers::sign);
      found != kCallMarkers.end()) {
    format = {true, found->syntax, found->start, found->end};
  }
  format.breaks_line = holds("<tool_call>\n") || holds(R"(<tool_call>\n)");
  if (holds("<channel|>")) {
    format.reasoning_start = "<|channel>thought";
    format.reasoning_end = "<channel|>";
  } else if (holds("[THINK]")) {
    format.reasoning_start = "[THINK]";
    format.reasoning_end = "[/THINK]";
  }
  return format;
}

bool ReplyFormat::is_marker(std::string_view token) const {
  if (has_channels) return token == "<|channel|>" || token == kHeaderEnd || token == kPartEnd;
  return reasoning_start.starts_with(token) || token == reasoning_end || token == call_start ||
         token == call_end;
}

void ReplyParts::append(const ReplyParts& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
  malformed += more.malformed;
}

ReplyParser::ReplyParser(const ReplyFormat& format, Json tools, std::string_view end_of_prompt,
                         Expect expect)
    : format_(format), tools_(std::move(tools)), expect_(expect) {
  if (format.has_channels) {
    if (end_of_prompt.ends_with("assistant")) state_ = State::kHeader;
  } else if (trim(end_of_prompt).ends_with(format.reasoning_start)) {
    enter(State::kReasoning);
  }
}

void ReplyParser::enter(State state) {
  state_ = state;
  searched_ = 0;
  trims_ = true;
}

ReplyParts ReplyParser::push(std::string_view text) {
  pending_ += text;
  while (advance()) continue;
  return std::exchange(parts_, {});
}

ReplyParts ReplyParser::finish() {
  has_ended_ = true;
  return push("");
}

bool ReplyParser::advance() {
  switch (state_) {
    case State::kStart:
      return read_start();
    case State::kHeader:
      return read_header();
    case State::kReasoning:
      return read_prose(parts_.reasoning, format_.reasoning_end,
                        format_.has_channels ? State::kHeader : State::kStart);
    case State::kCall:
      return read_call();
    case State::kContent:
      break;
  }
  if (expect_ == Expect::kContent) return read_prose(parts_.content, "", state_);
  if (format_.has_channels) return read_prose(parts_.content, kPartEnd, State::kHeader);
  opening_ = format_.call_start;
  return read_prose(parts_.content, tools_.empty() ? "" : format_.call_start, State::kCall);
}

// Only the start of a reply tells whether it reasons, or is a call without markers.
bool ReplyParser::read_start() {
  constexpr std::string_view kPythonTag = "<|python_tag|>";
  const std::string_view text = jinja::strip(pending_, jinja::Side::kLeft);
  if (expect_ != Expect::kAnything) {
    state_ = expect_ == Expect::kCalls ? State::kCall : State::kContent;
    return true;
  }
  if (text.starts_with(format_.reasoning_start)) {
    pending_.erase(0, pending_.size() - text.size() + format_.reasoning_start.size());
    enter(State::kReasoning);
    return true;
  }
  const bool may_be_bare = !tools_.empty() && format_.call_start.empty() && !format_.has_channels;
  if (!has_ended_ &&
      (format_.reasoning_start.starts_with(text) || (may_be_bare && kPythonTag.starts_with(text))))
    return false;
  const bool is_call = may_be_bare && (text.starts_with('{') || text.starts_with(kPythonTag));
  if (is_call && text.starts_with(kPythonTag)) {
    opening_ = kPythonTag;
    pending_.erase(0, pending_.size() - text.size() + kPythonTag.size());
  }
  state_ = is_call ? State::kCall : State::kContent;
  return true;
}

bool ReplyParser::read_header() {
  constexpr std::string_view kRecipient = "to=functions.";
  const size_t end = pending_.find(kHeaderEnd);
  if (end == kNoMarker) {
    // A model that has not learned the channels writes its answer where the header belongs.
    if (has_ended_ && !trims_ && pending_.find("<|channel|>") == kNoMarker)
      parts_.content += std::exchange(pending_, "");
    return false;
  }
  const std::string header = pending_.substr(0, end);
  pending_.erase(0, end + kHeaderEnd.size());
  if (const size_t at = header.find(kRecipient); at != kNoMarker && !tools_.empty()) {
    const size_t name = at + kRecipient.size();
    opening_ = header.substr(name, header.find_first_of(" <", name) - name);
    enter(State::kCall);
  } else {
    enter(header.find("<|channel|>analysis") != kNoMarker ? State::kReasoning : State::kContent);
  }
  return true;
}

bool ReplyParser::read_prose(std::string& part, std::string_view end, State next) {
  if (trims_) pending_ = jinja::strip(pending_, jinja::Side::kLeft);
  trims_ = trims_ && pending_.empty();
  const size_t found = end.empty() ? kNoMarker : pending_.find(end);
  size_t safe = std::min(found, pending_.size());
  if (found == kNoMarker && !has_ended_) safe = start_of_partial(pending_, end);
  // Space before a marker is not a part of the text, so it waits for what follows.
  if (!end.empty() && (found != kNoMarker || !has_ended_))
    safe = jinja::strip(std::string_view(pending_).substr(0, safe), jinja::Side::kRight).size();
  part.append(pending_, 0, safe);
  pending_.erase(0, found == kNoMarker ? safe : found + end.size());
  if (found != kNoMarker) enter(next);
  return found != kNoMarker;
}

bool ReplyParser::read_call() {
  const bool lasts_until_next = format_.call_end.empty();
  std::string_view end = lasts_until_next ? format_.call_start : format_.call_end;
  if (expect_ == Expect::kCalls) end = "";
  const size_t found = end.empty() ? kNoMarker : pending_.find(end, searched_);
  searched_ = pending_.size() - std::min(pending_.size(), end.size());
  if (found == kNoMarker && !has_ended_) return false;
  const std::string body = pending_.substr(0, found);
  const size_t taken = body.size() + (found == kNoMarker || lasts_until_next ? 0 : end.size());
  take_call(body, std::string_view(pending_).substr(0, taken));
  pending_.erase(0, taken);
  enter(format_.has_channels ? State::kHeader : State::kContent);
  return true;
}

void ReplyParser::take_call(std::string_view body, std::string_view written) {
  const bool has_header = format_.has_channels && expect_ != Expect::kCalls;
  const std::optional<Json> calls =
      has_header
          ? parse_calls(CallSyntax::kMistral, opening_ + "[ARGS]" + std::string(body), tools_)
          : parse_calls(expect_ == Expect::kCalls ? CallSyntax::kJson : format_.syntax, body,
                        tools_);
  const auto is_offered = [&](const Json& call) {
    return std::ranges::any_of(
        tools_, [&](const Json& tool) { return name_of_tool(tool) == call["name"]; });
  };
  // Without a marker, {"name": "Ann"} is more likely an answer.
  if (calls && (!opening_.empty() || std::ranges::all_of(*calls, is_offered))) {
    parts_.calls.insert(parts_.calls.end(), calls->begin(), calls->end());
  } else {
    parts_.content += has_header ? std::string(body) : opening_ + std::string(written);
    parts_.malformed += opening_.empty() ? 0 : 1;
  }
}

std::string end_of_prompt(const Tokenizer& tokenizer, std::span<const int32_t> prompt) {
  constexpr size_t kTokens = 32;  // Enough for a marker that is spelled in bytes.
  return tokenizer.decode(prompt.last(std::min(prompt.size(), kTokens)));
}

ReplyParts parse_reply(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                       std::span<const int32_t> reply, const Json& tools) {
  const ReplyFormat format = ReplyFormat::of(tokenizer);
  std::vector<int32_t> shown;
  std::ranges::copy_if(reply, std::back_inserter(shown), [&](int32_t id) {
    return !tokenizer.is_control(id) || format.is_marker(tokenizer.token_text(id));
  });
  ReplyParser parser(format, format.has_calls ? tools : Json(), end_of_prompt(tokenizer, prompt));
  ReplyParts parts = parser.push(tokenizer.decode(shown));
  parts.append(parser.finish());
  return parts;
}

}  // namespace hone::text
