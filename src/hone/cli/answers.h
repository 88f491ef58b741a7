#pragma once

#include <fmt/ranges.h>

#include <cfloat>
#include <cmath>
#include <cstdio>

#include "hone/backends/devices.h"
#include "hone/backends/runtime.h"
#include "hone/base/log.h"
#include "hone/base/os/machine.h"
#include "hone/cli/commands.h"
#include "hone/data/tokenizers.h"
#include "hone/data/user_prompt.h"
#include "hone/formats/load.h"
#include "hone/generate/engine.h"
#include "hone/generate/generation_config.h"
#include "hone/model/sharding.h"
#include "hone/model/wide_layers.h"

// What `generate`, `chat` and `serve` share.
namespace hone::cli {

inline void check_flags(const AnswerArguments& arguments) {
  const auto within = [](const auto& value, double lowest, double highest) {
    return !value || (*value >= lowest && *value <= highest);
  };
  if (!within(arguments.max_tokens, 1, INFINITY)) throw InputError("--max-tokens: use 1 or more");
  if (!within(arguments.temperature, 0, DBL_MAX)) throw InputError("--temperature: use 0 or more");
  if (!within(arguments.top_k, 0, INFINITY)) throw InputError("--top-k: use 0 or more");
  if (!within(arguments.top_p, DBL_MIN, 1))
    throw InputError("--top-p: use a share above 0 and at most 1");
  if (!within(arguments.min_p, 0, 1)) throw InputError("--min-p: use a share from 0 to 1");
  if (!within(arguments.repetition_penalty, generate::kLeastRepetitionPenalty,
              generate::kMostRepetitionPenalty)) {
    throw InputError("--repetition-penalty: use a number from {} to {}",
                     generate::kLeastRepetitionPenalty, generate::kMostRepetitionPenalty);
  }
  if (std::ranges::any_of(arguments.stop, &std::string::empty))
    throw InputError("--stop: give some text");
}

// The command's defaults, then the model's, then the flags.
inline generate::Request make_request(const AnswerArguments& arguments, const model::Model& model) {
  generate::Request request{.max_tokens = arguments.default_max_tokens,
                            .sampling = {.temperature = arguments.default_temperature}};
  const std::string usual = generate::describe_settings(request);
  std::vector<std::string> unused;
  try {
    if (arguments.generation_config) unused = generate::apply_generation_config(model, request);
  } catch (const InputError& error) {
    throw InputError(
        "{}: generation_config.json, {}; correct the file, or give --no-generation-config to leave "
        "it out",
        arguments.model, error.what());
  }
  const bool model_has_settings = generate::describe_settings(request) != usual;

  generate::Sampling& sampling = request.sampling;
  sampling.temperature = arguments.temperature.value_or(sampling.temperature);
  sampling.top_k = arguments.top_k.value_or(sampling.top_k);
  sampling.top_p = arguments.top_p.value_or(sampling.top_p);
  sampling.min_p = arguments.min_p.value_or(sampling.min_p);
  sampling.seed = arguments.seed;
  request.penalties.repetition =
      arguments.repetition_penalty.value_or(request.penalties.repetition);
  request.max_tokens = arguments.max_tokens.value_or(request.max_tokens);
  if (!arguments.stop.empty()) request.stop_strings = arguments.stop;

  if (model_has_settings)
    log::info("from generation_config.json and the flags: {}",
              generate::describe_settings(request));
  if (!unused.empty()) log::info("generation_config.json: not used: {}", fmt::join(unused, ", "));
  if (sampling.temperature == 0 &&
      (arguments.top_k > 1 || arguments.top_p.value_or(1) < 1 || arguments.min_p > 0)) {
    log::warn(
        "--top-k, --top-p and --min-p change nothing at temperature 0; set --temperature to "
        "sample");
  }
  return request;
}

inline void show(const std::string& piece) {
  fmt::print("{}", piece);
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

// A model that is ready to answer.
struct Speaker {
  // With `is_base`, others may be compared with it.
  explicit Speaker(const AnswerArguments& arguments, bool is_base = false)
      : Speaker(arguments, nullptr, is_base) {}
  // On the device of another.
  Speaker(const AnswerArguments& arguments, const Speaker& other)
      : Speaker(arguments, &other, true) {}

  generate::Engine make_engine(std::optional<int64_t> batch_size = std::nullopt) const {
    return {model.decoder, context, {&tokenizer, batch_size.value_or(1), batch_size || gpu}};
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

  std::optional<backends::cuda::Card> gpu;
  ops::Context context;
  std::string base_checksum;  // Only of one that is compared.
  model::Model model;
  text::Tokenizer tokenizer;
  generate::Request request;
  Json variables;  // For the chat template.

 private:
  Speaker(const AnswerArguments& arguments, const Speaker* other, bool is_compared)
      : gpu(other != nullptr ? other->gpu : std::nullopt),
        context(other != nullptr ? other->context : open_device(arguments)),
        model(load_model(arguments, is_compared)),
        tokenizer(load_tokenizer(arguments)),
        request(make_request(arguments, model)) {
    request.stop_ids = model::stop_ids(model, &tokenizer);
    if (arguments.think) variables["enable_thinking"] = *arguments.think;
  }

  ops::Context open_device(const AnswerArguments& arguments) {
    check_flags(arguments);
    backends::start_runtime(usable_cores());
    config::Config config;
    config.device = arguments.device;
    if (backends::uses_tpus(config)) config.device = "cpu";
    if (const auto cards = backends::usable_gpus(config); !cards.empty()) gpu = cards[0];
    if (gpu && arguments.precision.starts_with("int"))
      throw InputError("--precision: only a CPU has {}; add --device cpu", arguments.precision);
    const bool rounds =
        arguments.precision == "bf16" || (arguments.precision == "auto" && gpu && gpu->has_bf16);
    return {.precision = rounds ? ops::Precision::kBFloat16 : ops::Precision::kFloat32,
            .backend = &backends::open(config, 0)};
  }

  model::Model load_model(const AnswerArguments& arguments, bool is_compared) {
    model::Model loaded = formats::load(arguments.model);
    if (is_compared) base_checksum = formats::base_checksum(loaded.decoder);
    if (arguments.precision.starts_with("int")) {
      if (!loaded.decoder.quantization.is_none()) {
        throw InputError("--precision: {} does not apply to quantised weights; leave the flag out",
                         arguments.precision);
      }
      context.integers.layer_bits = arguments.precision == "int4" ? 4 : 8;
      context.integers.head_bits = 8;
      model::set_wide_layers(loaded.decoder, model::find_wide_layers(loaded.decoder));
    }
    if (!gpu) return loaded;
    backends::advise_on_memory(
        [&] { model::shard(loaded.decoder, parallel::Mesh::alone(), *context.backend); },
        [] { return "--device cpu"; });
    return loaded;
  }

  static text::Tokenizer load_tokenizer(const AnswerArguments& arguments) {
    const std::optional<text::Tokenizer> own = data::tokenizer_of(arguments.model);
    if (!own)
      throw InputError("{}: no tokenizer; put a tokenizer.json beside the model", arguments.model);
    text::Tokenizer tokenizer = data::with_system(*own, arguments.system);
    try {
      if (!arguments.system.value_or("").empty()) data::encode_prompt(tokenizer, "a");
    } catch (const InputError& error) {
      throw InputError("--system: {}", error.what());
    }
    return tokenizer;
  }
};

}  // namespace hone::cli
