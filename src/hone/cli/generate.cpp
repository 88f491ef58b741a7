#include <map>

#include "hone/base/random.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/cli/answers.h"
#include "hone/data/prompts.h"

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

std::vector<generate::Request> read_requests(const Speaker& speaker,
                                             const GenerateArguments& arguments,
                                             std::vector<Json>& prompts) {
  data::Settings settings{.chat = !arguments.raw && speaker.tokenizer.has_chat_template(),
                          .tokenizer = &speaker.tokenizer};
  if (!arguments.system.empty()) {
    if (!settings.chat)
      throw InputError("--system: the model has no chat template; put the text in the prompts");
    settings.system = arguments.system;
  }
  std::vector<generate::Request> requests;
  const auto add = [&](data::Prompt prompt) {
    generate::check_prompt(prompt.tokens, speaker.model.decoder.architecture());
    generate::Request& request = requests.emplace_back(speaker.request);
    request.prompt = std::move(prompt.tokens);
    request.samples = arguments.samples;
    request.sampling.seed = Random(arguments.seed).bits(prompts.size());
    prompts.push_back(std::move(prompt.text));
  };
  data::read_prompts(*arguments.input, settings, add, &speaker.variables);
  if (requests.empty()) throw InputError("{}: has no prompts; add some", *arguments.input);
  return requests;
}

void answer_file(const Speaker& speaker, const GenerateArguments& arguments) {
  std::vector<Json> prompts;
  const std::vector<generate::Request> requests = read_requests(speaker, arguments, prompts);
  generate::Engine engine(speaker.model.decoder, {},
                          {&speaker.tokenizer, arguments.batch_size, /*packs_weights=*/true});
  // Answers end in any order, and are printed in that of the file.
  std::map<int64_t, std::string> waiting;
  int64_t printed = 0;
  int64_t tokens = 0;
  const Stopwatch watch;
  engine.run(requests, [&](generate::Engine::Place place, const generate::Completion& answer) {
    Json line = {{"row", place.request + 1},
                 {"sample", place.sample + 1},
                 {"prompt", prompts[place.request]}};
    line.update(describe(answer, requests[place.request].prompt, speaker.tokenizer));
    if (!arguments.json) {
      for (const char* key : {"prompt_ids", "ids", "log_probabilities"}) line.erase(key);
    }
    waiting[place.request * arguments.samples + place.sample] = dump_json(line) + "\n";
    tokens += std::ssize(answer.tokens);
    for (; waiting.contains(printed); ++printed) show(waiting.extract(printed).mapped());
  });
  log::info("{} answers, {} tokens, {:.1f} tokens/s", format_count(printed), format_count(tokens),
            tokens / watch.seconds());
}

}  // namespace

void hone_generate(const GenerateArguments& arguments) {
  if (!arguments.prompt && !arguments.input)
    throw InputError("--prompt or --input is required; see `hone generate --help`");
  Speaker speaker(arguments);
  arguments.input ? answer_file(speaker, arguments) : answer_prompt(speaker, arguments);
}

}  // namespace hone::cli
