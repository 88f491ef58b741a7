#include "sampler.h"

#include <nlohmann/json.hpp>

#include "computation.h"
#include "hone/backends/runtime.h"
#include "hone/base/random.h"
#include "hone/data/tokenizers.h"
#include "hone/data/user_prompt.h"
#include "hone/formats/load.h"
#include "hone/generate/engine.h"
#include "hone/train/task.h"

namespace hone::python {
namespace {

std::vector<int32_t> ids_of(const Json& prompt, const text::Tokenizer& tokenizer,
                            const Json& order) {
  if (prompt.is_string() && order.at("raw")) return data::encode_raw_prompt(tokenizer, prompt);
  Json variables;
  if (!order.at("think").is_null()) variables["enable_thinking"] = order["think"];
  return data::encode_prompt(tokenizer, prompt, &variables);
}

std::vector<std::vector<generate::Completion>> answer_all(
    const model::Model& model, const ops::Context& context, const text::Tokenizer& tokenizer,
    std::span<const generate::Request> requests, bool is_lone) {
  const auto stop_if_asked = [](auto... /*token*/) { train::abandon_step_if_stopped(); };
  const bool is_one_answer = is_lone && requests[0].samples == 1;
  generate::Engine engine(
      model.decoder, context,
      {.tokenizer = &tokenizer, .packs_weights = !is_one_answer, .before_step = stop_if_asked});
  if (is_one_answer) return {{engine.complete(requests[0], stop_if_asked)}};
  return engine.run(requests);
}

model::Model start_and_load(const std::string& source, int threads) {
  backends::start_runtime(threads);
  return formats::load(source);
}

text::Tokenizer needed_tokenizer(const std::string& source) {
  if (auto tokenizer = data::tokenizer_of(source)) return *std::move(tokenizer);
  throw InputError("{}: no tokenizer; put a tokenizer.json beside the model", source);
}

}  // namespace

Json sample_from(const model::Model& model, const ops::Context& context, const text::Tokenizer& own,
                 const Json& order) {
  const Json& system = order.at("system");
  const text::Tokenizer tokenizer =
      system.is_null() ? own : data::with_system(own, system.get<std::string>());
  // The seeds are those of `hone generate --prompt` and of `--input`.
  const bool is_lone = order.at("is_lone");
  const uint64_t seed = order.at("seed");
  generate::Request request{.max_tokens = order.at("max_tokens"),
                            .sampling = {order.at("temperature"), order.at("top_k"),
                                         order.at("top_p"), 0, order.at("min_p")},
                            .stop_ids = model::stop_ids(model, &tokenizer),
                            .stop_strings = order.at("stop"),
                            .samples = order.at("samples"),
                            .penalties = {.repetition = order.at("repetition_penalty")}};
  std::vector<generate::Request> requests;
  for (const Json& prompt : order.at("prompts")) {
    try {
      request.prompt = ids_of(prompt, tokenizer, order);
      generate::check_prompt(request.prompt, model.decoder.architecture());
    } catch (const InputError& error) {
      if (is_lone) throw;
      throw InputError("prompts[{}]: {}", requests.size(), error.what());
    }
    request.sampling.seed = is_lone ? seed : Random(seed).bits(requests.size());
    requests.push_back(request);
  }
  Json groups = Json::array();
  for (const auto& answers : answer_all(model, context, tokenizer, requests, is_lone)) {
    Json group = Json::array();
    for (const generate::Completion& answer : answers) {
      group.push_back({{"text", answer.text(tokenizer)},
                       {"prompt_ids", requests[groups.size()].prompt},
                       {"ids", answer.tokens},
                       {"log_probabilities", answer.log_probabilities},
                       {"ending", name_of(answer.ending)}});
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

LoadedModel::LoadedModel(const std::string& source, int threads)
    : threads_(threads),
      model_(start_and_load(source, threads)),
      tokenizer_(needed_tokenizer(source)) {}

Json LoadedModel::sample(const Json& order) const {
  use_threads(threads_);
  return sample_from(model_, {}, tokenizer_, order);
}

}  // namespace hone::python
