#pragma once

#include <cmath>
#include <cstdio>

#include "hone/base/log.h"
#include "hone/base/machine.h"
#include "hone/cli/commands.h"
#include "hone/generate/engine.h"
#include "hone/hub/runs.h"
#include "hone/model/load.h"

// What `generate` and `chat` share.
namespace hone::cli {

inline generate::Request checked_request(const AnswerArguments& arguments) {
  if (arguments.max_tokens < 1) throw InputError("--max-tokens: use 1 or more");
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) {
    throw InputError("--temperature: use 0 or more");
  }
  if (arguments.top_k < 0) throw InputError("--top-k: use 0 or more");
  if (std::isnan(arguments.top_p) || arguments.top_p <= 0 || arguments.top_p > 1) {
    throw InputError("--top-p: use a share above 0 and at most 1");
  }
  if (std::ranges::any_of(arguments.stop, &std::string::empty))
    throw InputError("--stop: give some text");
  if (arguments.temperature == 0 && (arguments.top_k > 1 || arguments.top_p < 1)) {
    log::warn("--top-k and --top-p change nothing at temperature 0; set --temperature to sample");
  }
  return {.max_tokens = arguments.max_tokens,
          .sampling = {arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed},
          .stop_strings = arguments.stop};
}

inline void show(const std::string& piece) {
  fmt::print("{}", piece);
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

// A model that is ready to answer.
struct Speaker {
  explicit Speaker(const AnswerArguments& arguments)
      : request(checked_request(arguments)),
        model(load_model(arguments.model)),
        tokenizer(load_tokenizer(arguments.model)) {
    request.stop_ids = model::stop_ids(model, &tokenizer);
    if (arguments.think) variables["enable_thinking"] = *arguments.think;
  }

  // Prints the answer as it comes.
  generate::Completion stream(generate::Engine& engine) const {
    text::StreamDecoder decoder(tokenizer, /*skip_special=*/true);
    generate::Completion answer =
        engine.complete(request, [&](int32_t id) { show(decoder.push(id)); });
    show(decoder.finish() + "\n");
    return answer;
  }

  void warn_of_last_position(const generate::Completion& answer) const {
    if (answer.ending != generate::Ending::kLastPosition) return;
    log::warn("stopped at the last of the model's {} positions",
              model.decoder.architecture().max_positions);
  }

  generate::Request request;
  model::Model model;
  text::Tokenizer tokenizer;
  Json variables;  // For the chat template.

 private:
  static model::Model load_model(const std::string& source) {
    ops::start_runtime(usable_cores());
    return model::load(source);
  }

  static text::Tokenizer load_tokenizer(const std::string& source) {
    const auto folder = hub::find_tokenizer(source);
    if (!folder)
      throw InputError("{}: no tokenizer; put a tokenizer.json beside the model", source);
    return text::Tokenizer::load(*folder);
  }
};

}  // namespace hone::cli
