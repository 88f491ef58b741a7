#include "hone/tasks/tools/toolbox.h"

#include <fmt/ranges.h>

#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/base/urls.h"
#include "hone/tasks/endpoint.h"
#include "hone/text/messages.h"
#include "hone/text/replies.h"

namespace hone::tasks {
namespace {

void check_template(const text::Tokenizer& tokenizer) {
  if (text::writes_tools(tokenizer) && text::ReplyFormat::of(tokenizer).has_calls) return;
  throw InputError(
      "the chat template has no tools, so the model could neither see nor call them; use a model "
      "that has, or set tokenizer.chat_template");
}

}  // namespace

Toolbox::Toolbox(const train::TaskSetup& setup)
    : config_(setup.config),
      tokenizer_(*setup.tokenizer),
      settings_(data::make_settings(
          config_, &tokenizer_, {setup.architecture.vocab_size, setup.architecture.max_positions})),
      pool_(config_) {
  if (!tokenizer_.has_chat_template()) {
    throw InputError(
        "{}: tools and environments need a chat template; use an instruction-tuned model, or set "
        "tokenizer.chat_template",
        config_.task);
  }
  description_ = ask({{"event", "describe"}});
}

std::string Toolbox::fault_in(const Json& answer) {
  return redact_urls(text::spelled(answer.value("traceback", answer.at("error"))));
}

Json Toolbox::ask(Json request) {
  pool_.post(0, {std::move(request)});
  const Json answer = pool_.take(ToolPool::Wait::kForAll).at(0).at(0);
  if (answer.value("error", Json()).is_null()) return answer;
  const auto& environment = config_.reinforcement()->environment;
  const std::string fault = fault_in(answer);
  const bool lacks_module = fault.find("ModuleNotFoundError") != std::string::npos;
  throw InputError(
      "{}.{}: {}{}", config_.task,
      environment ? "environment: " + Endpoint::name_of(environment->name) : "tools", fault,
      lacks_module ? fmt::format("; install it, or name another Python in {}.python", config_.task)
                   : "");
}

Json Toolbox::files() const {
  Json checksums = Json::object();
  const auto& environment = config_.reinforcement()->environment;
  if (environment && environment->is_http()) return checksums;
  for (const Json& name : description_.at("files")) {
    const fs::path file = name.get<std::string>();
    const std::string key = file.filename().string();  // Files of two folders may share it.
    checksums[key] = checksums.value(key, "") + hash_content(MappedFile(file));
  }
  return checksums;
}

// A row that lists tools is offered those, in its own words.
Json Toolbox::offered(const Json& described, const Json& of_row) const {
  Json all = text::normalize_tools(&described);
  Json listed = text::normalize_tools(&of_row);
  for (const Json& tool : listed) {
    if (std::ranges::count(all, text::name_of_tool(tool), text::name_of_tool) > 0) continue;
    throw InputError("the row offers the tool {}, which nothing defines; add it to {}.tools",
                     dump_json(text::name_of_tool(tool)), config_.task);
  }
  return listed.is_null() ? all : listed;
}

Opening Toolbox::open(const data::Prompt& prompt, const Json& reset,
                      const text::TurnEncoder& turns) const {
  data::Content question = data::read_question(prompt.columns, settings_);
  auto* chat = std::get_if<data::Chat>(&question);
  if (chat == nullptr)
    throw InputError(
        "tools and environments need a chat, and the prompt is plain text; set data.chat: true");
  Opening opening{chat->messages,
                  offered(reset.value("tools", description_.value("tools", Json())), chat->tools),
                  chat->template_kwargs};
  if (!opening.tools.is_null()) check_template(tokenizer_);
  // The row is the user's own, and may hold special tokens. What the environment adds may not.
  Json literal = opening.messages;
  if (reset.contains("messages")) {
    literal = opening.messages = text::normalize_messages(reset["messages"]);
    for (Json& message : literal)
      message["content"] = turns.literal(text::spelled(message["content"]));
    if (!chat->messages.empty() && chat->messages[0]["role"] == "system" && !literal.empty() &&
        literal[0]["role"] != "system") {
      for (Json* messages : {&literal, &opening.messages})
        messages->insert(messages->begin(), chat->messages[0]);
    }
  } else if (const Json observation = reset.value("observation", Json()); !observation.is_null()) {
    const std::string start = text::spelled(literal.back()["content"]);
    opening.messages.back()["content"] = start + text::spelled(observation);
    literal.back()["content"] = start + turns.literal(text::spelled(observation));
  }
  if (opening.messages.empty() || text::spelled(opening.messages.back()["content"]).empty()) {
    throw InputError(
        "neither the row nor the environment asks anything; name the prompt's column in "
        "data.columns.prompt, or return a text from `reset`");
  }
  opening.tokens = turns.opening(literal, opening.options());
  return opening;
}

Episode Toolbox::rehearse(const data::Prompt& prompt, const Json& row) {
  const bool has_environment = config_.reinforcement()->environment.has_value();
  const Json reset = has_environment ? ask({{"event", "reset"},
                                            {"episode", "trial"},
                                            {"seed", 0},
                                            {"row", row},
                                            {"group", 0},
                                            {"sample", 1}})
                                     : Json::object();
  Episode episode{.text = "I do not know.", .outcome = Json::object()};
  if (has_environment)
    episode.outcome = ask({{"event", "close"}, {"episode", "trial"}, {"seed", 0}, {"trial", true}});
  try {
    Opening opening = open(prompt, reset, text::TurnEncoder(tokenizer_, {}));
    if (opening.tools.is_null() && !takes_steps() && !has_environment)
      throw InputError("no tool is offered; list some in {}.tools", config_.task);
    std::vector<std::string> names;
    for (const Json& tool : opening.tools) names.push_back(text::spelled(text::name_of_tool(tool)));
    if (!names.empty()) log::info("tools: {}", fmt::join(names, ", "));
    episode.prompt = std::move(opening.tokens);
    episode.opening = std::move(opening.messages);
  } catch (const InputError& error) {
    throw InputError("{}: {}", prompt.origin, error.what());
  }
  episode.tokens = tokenizer_.encode(episode.text, /*add_special_tokens=*/false);
  episode.messages = Json::array({{{"role", "assistant"}, {"content", episode.text}}});
  return episode;
}

}  // namespace hone::tasks
