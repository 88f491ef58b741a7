#include <unistd.h>

#include <iostream>

#include "hone/base/input_lines.h"
#include "hone/base/random.h"
#include "hone/base/strings.h"
#include "hone/cli/answers.h"

namespace hone::cli {

namespace {

// A line that ends in a backslash goes on in the next.
std::optional<std::string> read_message(InputLines& input, bool at_terminal) {
  for (std::string message;; message.back() = '\n') {
    if (at_terminal) std::cerr << (message.empty() ? "> " : "  ") << std::flush;
    const std::optional<std::string> line = input.next();
    if (!line) return message.empty() ? std::nullopt : std::optional(message);
    message += *line;
    if (!line->ends_with('\\')) return message;
  }
}

}  // namespace

void hone_chat(const AnswerArguments& arguments) {
  Speaker speaker(arguments);
  const text::Tokenizer& tokenizer = speaker.tokenizer;
  const bool forgets = data::takes_plain_prompts(tokenizer);
  if (!tokenizer.has_chat_template() && !forgets) {
    throw InputError("{}: has no chat template; use `hone generate`, or an instruction-tuned model",
                     arguments.model);
  }
  generate::Engine engine = speaker.make_engine();
  if (forgets) log::info("the model was trained on single prompts, so each message stands alone");
  Json messages = Json::array();
  InputLines input;
  const bool at_terminal = isatty(STDIN_FILENO) == 1;
  if (at_terminal) log::info("/reset starts anew and /exit ends; a line that ends in \\ goes on");

  while (const std::optional<std::string> message = read_message(input, at_terminal)) {
    const std::string_view word = trim(*message);
    if (word == "/exit") break;
    if (word == "/reset" || forgets) messages.clear();
    if (word.empty() || word == "/reset") continue;

    const size_t turn = messages.size() / 2;
    messages.push_back({{"role", "user"}, {"content", *message}});
    try {
      speaker.request.prompt = data::encode_prompt(tokenizer, messages, &speaker.variables);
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
