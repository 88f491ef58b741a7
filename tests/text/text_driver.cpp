// Lets the Python tests call the text layer: a JSON request on each line, and a JSON answer.
#include <nlohmann/json.hpp>

#include <iostream>
#include <map>
#include <optional>

#include "hone/base/error.h"
#include "hone/text/chat.h"
#include "hone/text/jinja/parser.h"
#include "hone/text/jinja/render.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"
#include "hone/text/replies.h"

namespace hone::text {
namespace {

std::optional<Tokenizer> current;

Json or_null(std::optional<int32_t> id) { return id ? Json(*id) : Json(); }
Json pair_of(const ScoredTokens& row) { return Json::array({row.tokens, row.scored}); }

Json load(const Json& request) {
  if (request.contains("folder")) {
    current = Tokenizer::load(request["folder"].get<std::string>());
  } else if (request.contains("characters")) {
    current = Tokenizer::characters(request["characters"].get<std::vector<char32_t>>());
  } else {
    current = Tokenizer::bytes();
  }
  return {{"size", current->vocab_size()},
          {"bos", or_null(current->bos_id())},
          {"eos", or_null(current->eos_id())},
          {"end_of_turn", or_null(end_of_turn_id(*current))},
          {"fingerprint", current->fingerprint()}};
}

Json save(const Json& request) {
  current->save(request["folder"].get<std::string>());
  return {};
}

Json encode(const Json& request) { return current->encode(request["text"].get<std::string>()); }

Json decode(const Json& request) {
  const auto ids = request["ids"].get<std::vector<int32_t>>();
  const bool skip_special = request.value("skip_special", false);
  std::string text = current->decode(ids, skip_special);
  StreamDecoder decoder(*current, skip_special);
  std::string streamed;
  for (const int32_t id : ids) streamed += decoder.push(id);
  require(streamed + decoder.finish() == text, "the streamed text differs");
  return text;
}

const Json* tools_of(const Json& request) {
  return request.contains("tools") ? &request["tools"] : nullptr;
}

Json chat(const Json& request) {
  return render_chat(*current, request["messages"],
                     {request.value("add_generation_prompt", false), tools_of(request)});
}

Json training(const Json& request) {
  return pair_of(encode_for_training(*current, normalize_messages(request["messages"]),
                                     {tools_of(request), request.value("first", size_t{0})})
                     .at(0));
}

// As a run has it: a template that ends no reply gets EOS, and a chat may give several rows.
Json rows(const Json& request) {
  const Tokenizer run = current->with_prompting({.closes_replies = leaves_replies_open(*current)});
  Json all = Json::array();
  for (const ScoredTokens& row :
       encode_for_training(run, normalize_messages(request["messages"]),
                           {.tools = tools_of(request), .splits = true})) {
    all.push_back(pair_of(row));
  }
  return all;
}

Json prompt(const Json& request) {
  return current->decode(encode_chat(*current, request["messages"], {true, tools_of(request)}));
}

Json completion(const Json& request) {
  return pair_of(encode_completion(*current, request["prompt"].get<std::string>(),
                                   request["completion"].get<std::string>()));
}

Json render(const Json& request) {
  jinja::Variables variables;
  for (const auto& [name, value] : request["variables"].get_ref<const Json::object_t&>()) {
    variables.emplace_back(name, jinja::Value::from_json(value));
  }
  const jinja::Block program = jinja::parse(request["source"].get<std::string>());
  return jinja::render(program, variables, request.value("now", 0)).text;
}

// The parts of a reply that arrives in these pieces; null if the template's calls cannot be read.
Json reply(const Json& request) {
  const ReplyFormat format = ReplyFormat::of(*current);
  if (!format.has_calls && tools_of(request) != nullptr) return {};
  ReplyParser parser(format, normalize_tools(tools_of(request)),
                     request["prompt"].get<std::string>());
  ReplyParts parts;
  for (const Json& piece : request["pieces"]) parts.append(parser.push(piece.get<std::string>()));
  parts.append(parser.finish());
  return {{"reasoning", parts.reasoning}, {"content", parts.content}, {"calls", parts.calls}};
}

Json answer(const Json& request) {
  static const std::map<std::string, Json (*)(const Json&)> kCalls = {{"load", load},
                                                                      {"save", save},
                                                                      {"encode", encode},
                                                                      {"decode", decode},
                                                                      {"chat", chat},
                                                                      {"training", training},
                                                                      {"completion", completion},
                                                                      {"render", render},
                                                                      {"rows", rows},
                                                                      {"prompt", prompt},
                                                                      {"reply", reply}};
  try {
    return {{"result", kCalls.at(request["call"].get<std::string>())(request)}};
  } catch (const InputError& error) {
    return {{"refusal", error.what()}};
  }
}

}  // namespace
}  // namespace hone::text

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) {
      // dump() throws on text that is not UTF-8, which no answer may hold.
      std::cout << hone::text::answer(hone::Json::parse(line)).dump() << '\n' << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
