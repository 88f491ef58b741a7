#include "hone/train/callbacks/python_hooks.h"

#include <cmath>

#include "hone/base/random.h"
#include "hone/data/user_prompt.h"
#include "hone/generate/engine.h"

namespace hone::train {
namespace {

struct GenerateOptions {
  int64_t max_tokens = 256;
  generate::Sampling sampling;
  int64_t seed = 0;
  config::Names stop;

  void describe(config::Fields& field) {
    field("max_tokens", max_tokens, "").at_least(1).known_as({"max_new_tokens"});
    field("temperature", sampling.temperature, "").at_least(0);
    field("top_k", sampling.top_k, "").at_least(0);
    field("top_p", sampling.top_p, "").above(0).at_most(1);
    field("seed", seed, "").at_least(0);
    field("stop", stop, "");
  }
};

std::vector<generate::Request> requests_in(const Json& order, const Run& run) {
  if (run.tokenizer == nullptr) throw InputError("the run has no tokenizer; set tokenizer.source");
  GenerateOptions options;
  config::parse_into(options, {dump_json(order.at("options")), "run.generate"}, "");
  std::vector<generate::Request> requests;
  for (const Json& prompt : order.at("prompts")) {
    options.sampling.seed = Random(options.seed).bits(requests.size());
    requests.push_back({data::encode_prompt(*run.tokenizer, prompt), options.max_tokens,
                        options.sampling, model::stop_ids(run.model, run.tokenizer), options.stop});
    generate::check_prompt(requests.back().prompt, run.model.decoder.architecture());
  }
  return requests;
}

// All ranks call it together, with the same order.
Json texts_for(const Json& order, const Run& run) {
  std::vector<generate::Request> requests;
  try {
    requests = requests_in(order, run);
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
  Json texts = Json::array();
  for (const auto& one :
       generate::Engine(run.model.decoder, run.context, {run.tokenizer, 32}).run(requests))
    texts.push_back(one[0].text(*run.tokenizer));
  return {{"texts", std::move(texts)}};
}

}  // namespace

Metrics PythonHooks::tell(const char* event, Run& run, Metrics metrics) {
  const parallel::Mesh& mesh = is_logger_ ? parallel::Mesh::alone() : run.mesh;
  const auto generate = [&](const Json& order) -> Json {
    if (mesh.size() < run.mesh.size())
      return {{"error", "on a mesh a logger cannot generate; list it under `callbacks`"}};
    return texts_for(mesh.broadcast(order), run);
  };
  Json answer;
  mesh.with_long_timeout([&] {
    answer = mesh.broadcast(is_leader_ ? notify(event, run, metrics, generate) : Json());
    for (; answer.contains("prompts"); answer = mesh.broadcast({})) texts_for(answer, run);
  });
  for (const auto& [name, value] : answer.at("set").items())
    metrics.set(name, value.is_null() ? NAN : value.get<double>());
  if (run.stop_reason.empty()) run.stop_reason = answer.at("stop_reason");
  return metrics;
}

}  // namespace hone::train
