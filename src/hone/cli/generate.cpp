#include "hone/cli/answers.h"

namespace hone::cli {

namespace {

Json describe(const generate::Completion& answer, const std::vector<int32_t>& prompt,
              const text::Tokenizer& tokenizer) {
  return {{"text", answer.text(tokenizer)},
          {"prompt_ids", prompt},
          {"ids", answer.tokens},
          {"log_probabilities", answer.log_probabilities},
          {"ending", name_of(answer.ending)}};
}

void answer_prompt(Speaker& speaker, const GenerateArguments& arguments) {
  const text::Tokenizer& tokenizer = speaker.tokenizer;
  speaker.request.prompt = generate::encode_prompt(tokenizer, *arguments.prompt, arguments.raw,
                                                   arguments.system, &speaker.variables);
  generate::Engine engine(speaker.model.decoder, {}, {.tokenizer = &tokenizer});
  const generate::Completion answer =
      arguments.json ? engine.complete(speaker.request) : speaker.stream(engine);
  if (arguments.json) show(dump_json(describe(answer, speaker.request.prompt, tokenizer)) + "\n");
  speaker.warn_of_last_position(answer);
}

}  // namespace

void hone_generate(const GenerateArguments& arguments) {
  if (!arguments.prompt && !arguments.input)
    throw InputError("--prompt or --input is required; see `hone generate --help`");
  Speaker speaker(arguments);
  answer_prompt(speaker, arguments);
}

}  // namespace hone::cli
