#include "hone/generate/generate.h"

#include <cmath>
#include <cstdio>

#include "hone/base/log.h"
#include "hone/base/machine.h"
#include "hone/cli/commands.h"
#include "hone/hub/runs.h"
#include "hone/model/load.h"

namespace hone::cli {
namespace {

generate::Sampling checked_sampling(const GenerateArguments& arguments) {
  if (arguments.max_tokens < 1) throw InputError("--max-tokens: use 1 or more");
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) {
    throw InputError("--temperature: use 0 or more");
  }
  if (arguments.top_k < 0) throw InputError("--top-k: use 0 or more");
  if (std::isnan(arguments.top_p) || arguments.top_p <= 0 || arguments.top_p > 1) {
    throw InputError("--top-p: use a share above 0 and at most 1");
  }
  if (arguments.temperature == 0 && (arguments.top_k > 1 || arguments.top_p < 1)) {
    log::warn("--top-k and --top-p change nothing at temperature 0; set --temperature to sample");
  }
  return {arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed};
}

text::Tokenizer load_tokenizer(const std::string& source) {
  const auto folder = hub::find_tokenizer(source);
  if (!folder) throw InputError("{}: no tokenizer; put a tokenizer.json beside the model", source);
  return text::Tokenizer::load(*folder);
}

void show(const std::string& piece) {
  fmt::print("{}", piece);
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

const char* name_of(generate::Ending ending) {
  if (ending == generate::Ending::kStopToken) return "stop_token";
  return ending == generate::Ending::kMaxTokens ? "max_tokens" : "last_position";
}

}  // namespace

void hone_generate(const GenerateArguments& arguments) {
  generate::Request request{.max_tokens = arguments.max_tokens,
                            .sampling = checked_sampling(arguments)};
  ops::start_runtime(usable_cores());
  const model::Model model = model::load(arguments.model);
  const text::Tokenizer tokenizer = load_tokenizer(arguments.model);
  request.prompt =
      generate::encode_prompt(tokenizer, arguments.prompt, arguments.raw, arguments.system);
  request.stop_ids = model::stop_ids(model, &tokenizer);

  text::StreamDecoder decoder(tokenizer, /*skip_special=*/true);
  std::string answer;
  const auto add = [&](const std::string& piece) {
    answer += piece;
    if (!arguments.json) show(piece);
  };
  const generate::Completion completion =
      generate::complete(model.decoder, {}, request, [&](int32_t id) { add(decoder.push(id)); });
  add(decoder.finish());
  if (arguments.json) {
    show(dump_json({{"text", answer},
                    {"prompt_ids", request.prompt},
                    {"ids", completion.tokens},
                    {"log_probabilities", completion.log_probabilities},
                    {"ending", name_of(completion.ending)}}));
  }
  show("\n");
  if (completion.ending == generate::Ending::kLastPosition) {
    log::warn("stopped at the last of the model's {} positions",
              model.decoder.architecture().max_positions);
  }
}

}  // namespace hone::cli
