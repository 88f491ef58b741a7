#include <map>

#include "hone/base/random.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/cli/answers.h"
#include "hone/data/prompts.h"
#include "hone/text/prompting.h"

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
  speaker.request.prompt =
      arguments.raw ? data::encode_raw_prompt(tokenizer, *arguments.prompt)
                    : data::encode_prompt(tokenizer, *arguments.prompt, &speaker.variables);
  generate::Engine engine = speaker.make_engine();
  const generate::Completion answer =
      arguments.json ? engine.complete(speaker.request) : speaker.stream(engine);
  if (arguments.json) show(dump_json(describe(answer, speaker.request.prompt, tokenizer)) + "\n");
  speaker.warn_of_last_position(answer);
}

text::Tokenizer without_wrapping(const text::Tokenizer& tokenizer) {
  text::Prompting prompting = tokenizer.prompting();
  prompting.form = text::Prompting::Form::kPlain;
  prompting.system.reset();
  prompting.derive = Json::object();
  return tokenizer.with_prompting(std::move(prompting));
}

// The readers name a config's keys, for which this command has flags.
std::string with_flags_for_keys(std::string message) {
  for (const auto& [key, flag] :
       {std::pair<std::string_view, const char*>{"data.columns.prompt", "--prompt-column"},
        {"data.encoding", "--encoding"}}) {
    if (const size_t at = message.find(key); at != std::string::npos)
      message.replace(at, key.size(), flag);
  }
  return message;
}

// The row's columns follow the answer's own keys, and get a prefix where they would replace one.
void carry_columns(const data::Prompt& prompt, Json& line) {
  for (const auto& [name, value] : prompt.columns.items()) {
    if (name == "prompt" && value == prompt.text) continue;
    std::string key = name;
    while (line.contains(key) || (key != name && prompt.columns.contains(key)))
      key.insert(0, "input_");
    line[key] = value;
  }
}

std::vector<generate::Request> read_requests(const Speaker& speaker,
                                             const GenerateArguments& arguments,
                                             std::vector<data::Prompt>& prompts) {
  const text::Tokenizer tokenizer =
      arguments.raw ? without_wrapping(speaker.tokenizer) : speaker.tokenizer;
  data::Settings settings = data::prompt_settings(tokenizer);
  settings.encoding = arguments.encoding;
  if (arguments.prompt_column) {
    settings.columns = {.prompt = arguments.prompt_column};
    std::erase_if(settings.derive, [&](const auto& entry) { return entry.first != "system"; });
    settings.needs_named_columns = true;
  }
  std::vector<generate::Request> requests;
  const auto add = [&](data::Prompt prompt) {
    generate::check_prompt(prompt.tokens, speaker.model.decoder.architecture());
    generate::Request& request = requests.emplace_back(speaker.request);
    request.prompt = std::move(prompt.tokens);
    request.samples = arguments.samples;
    request.sampling.seed = Random(arguments.seed).bits(prompts.size());
    prompts.push_back(std::move(prompt));
  };
  try {
    data::read_prompts(*arguments.input, settings, add, &speaker.variables);
  } catch (const InputError& error) {
    throw InputError("{}", with_flags_for_keys(error.what()));
  }
  if (requests.empty()) throw InputError("{}: has no prompts; add some", *arguments.input);
  return requests;
}

void answer_file(const Speaker& speaker, const GenerateArguments& arguments) {
  std::vector<data::Prompt> prompts;
  const std::vector<generate::Request> requests = read_requests(speaker, arguments, prompts);
  generate::Engine engine = speaker.make_engine(arguments.batch_size);
  // Answers end in any order, and are printed in that of the file.
  std::map<int64_t, std::string> waiting;
  int64_t printed = 0;
  int64_t tokens = 0;
  const Stopwatch watch;
  engine.run(requests, [&](generate::Engine::Place place, const generate::Completion& answer) {
    Json line = {{"row", place.request + 1},
                 {"sample", place.sample + 1},
                 {"prompt", prompts[place.request].text}};
    line.update(describe(answer, requests[place.request].prompt, speaker.tokenizer));
    if (!arguments.json) {
      for (const char* key : {"prompt_ids", "ids", "log_probabilities"}) line.erase(key);
    }
    carry_columns(prompts[place.request], line);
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
  backends::advise_on_memory(
      [&] {
        arguments.input ? answer_file(speaker, arguments) : answer_prompt(speaker, arguments);
      },
      [&] {
        return arguments.input ? "a lower --batch-size" : "a shorter prompt, or --device cpu";
      });
}

}  // namespace hone::cli
