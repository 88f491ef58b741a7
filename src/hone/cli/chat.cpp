#include "hone/text/chat.h"

#include <unistd.h>

#include <iostream>

#include "hone/base/random.h"
#include "hone/base/strings.h"
#include "hone/cli/answers.h"

namespace hone::cli {

namespace {

// A line that ends in a backslash goes on in the next.
std::optional<std::string> read_message(bool at_terminal) {
  std::string message;
  for (std::string line;; message.back() = '\n') {
    if (at_terminal) std::cerr << (message.empty() ? "> " : "  ") << std::flush;
    if (!std::getline(std::cin, line))
      return message.empty() ? std::nullopt : std::optional(message);
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    message += line;
    if (!line.ends_with('\\')) return message;
  }
}

}  // namespace

void hone_chat(const AnswerArguments& arguments) {
  Speaker speaker(arguments);
  const text::Tokenizer& tokenizer = speaker.tokenizer;
  if (!tokenizer.has_chat_template()) {
    throw InputError("{}: has no chat template; use `hone generate`, or an instruction-tuned model",
                     arguments.model);
  }
  generate::Engine engine(speaker.model.decoder, {}, {.tokenizer = &tokenizer});
  Json opening = Json::array();
  if (!arguments.system.empty())
    opening.push_back({{"role", "system"}, {"content", arguments.system}});
  Json messages = opening;
  const bool at_terminal = isatty(STDIN_FILENO) == 1;
  if (at_terminal) log::info("/reset starts anew and /exit ends; a line that ends in \\ goes on");

  while (const std::optional<std::string> message = read_message(at_terminal)) {
    const std::string_view word = trim(*message);
    if (word == "/exit") break;
    if (word == "/reset") messages = opening;
    if (word.empty() || word == "/reset") continue;

    const size_t turn = (messages.size() - opening.size()) / 2;
    messages.push_back({{"role", "user"}, {"content", *message}});
    try {
      speaker.request.prompt = text::encode_chat(
          tokenizer, messages, {.add_generation_prompt = true, .variables = &speaker.variables});
      generate::check_prompt(speaker.request.prompt, speaker.model.decoder.architecture());
    } catch (const InputError& error) {
      if (!at_terminal) throw;
      log::warn("{}; /reset forgets the chat so far", error.what());
      messages.erase(messages.size() - 1);
      continue;
    }
    speaker.request.sampling.seed = turn == 0 ? arguments.seed : Random(arguments.seed).bits(turn);
    const generate::Completion answer = speaker.stream(engine);
    speaker.warn_of_last_position(answer);
    messages.push_back({{"role", "assistant"}, {"content", answer.text(tokenizer)}});
  }
}

}  // namespace hone::cli
