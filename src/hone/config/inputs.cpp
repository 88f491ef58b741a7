#include "hone/config/inputs.h"

#include "hone/base/files.h"

namespace hone::config {
namespace {

Input python_input(const char* key, std::string& name) {
  return {key, &name, Input::Kind::kCode, name.substr(name.rfind(".py") + 3)};
}

void add_rewards(std::vector<Input>& inputs, const char* key, std::vector<Reward>& rewards) {
  for (Reward& reward : rewards) {
    if (reward.is_python()) inputs.push_back(python_input(key, reward.name));
    if (reward.is_model()) inputs.push_back({key, &reward.name, Input::Kind::kModel});
    if (reward.schema) inputs.push_back({key, &*reward.schema, Input::Kind::kCode});
  }
}

void add_reinforcement(std::vector<Input>& inputs, Reinforcement& keys, bool is_ppo) {
  add_rewards(inputs, is_ppo ? "ppo.rewards" : "grpo.rewards", keys.rewards);
  for (std::string& name : keys.tools)
    inputs.push_back(python_input(is_ppo ? "ppo.tools" : "grpo.tools", name));
  if (!keys.environment || keys.environment->is_http()) return;
  const char* key = is_ppo ? "ppo.environment" : "grpo.environment";
  auto& [name, arguments, agent, agent_arguments, token_variable] = *keys.environment;
  if (is_python_file(name)) inputs.push_back(python_input(key, name));
  if (agent && is_python_file(*agent)) inputs.push_back(python_input(key, *agent));
}

void add_data(std::vector<Input>& inputs, const char* key, std::string& path) {
  const size_t colon = Source::colon_of_call(path);
  if (colon == std::string::npos) {
    inputs.push_back({key, &path, Input::Kind::kData});
  } else if (path.substr(0, colon).ends_with(".py")) {
    inputs.push_back({key, &path, Input::Kind::kCode, path.substr(colon)});
  }
}

}  // namespace

std::vector<Input> inputs_of(Config& config) {
  using enum Input::Kind;
  std::vector<Input> inputs;
  inputs.reserve(config.data.train.size());
  for (Source& source : config.data.train) add_data(inputs, "data.train", source.path);
  for (auto& [name, paths] : config.data.eval) {
    for (std::string& path : paths) add_data(inputs, "data.eval", path);
  }
  if (config.model.source) inputs.push_back({"model.source", &*config.model.source, kModel});
  if (config.model.weights) inputs.push_back({"model.weights", &*config.model.weights, kModel});
  if (auto& source = config.tokenizer.source;
      source && source != Tokenizer::kBytes && source != Tokenizer::kCharacters) {
    inputs.push_back({"tokenizer.source", &*source, kModel});
  }
  if (auto& text = config.tokenizer.chat_template; text && text->find('{') == std::string::npos) {
    std::error_code ignored;
    const bool is_file = text->ends_with(".jinja") || fs::is_regular_file(*text, ignored);
    inputs.push_back({"tokenizer.chat_template", &*text, is_file ? kCode : kModel});
  }
  if (config.task == "distill") {
    inputs.push_back({"distill.teacher", &config.distill->teacher, kModel});
  }
  if (Reinforcement* keys = config.reinforcement())
    add_reinforcement(inputs, *keys, config.task == "ppo");
  if (config.ppo && config.ppo->critic && config.ppo->critic->source)
    inputs.push_back({"ppo.critic", &*config.ppo->critic->source, kModel});
  add_rewards(inputs, "eval.metrics", config.eval.metrics);
  for (Plugin& entry : config.callbacks) {
    if (entry.is_python()) inputs.push_back(python_input("callbacks", entry.name));
  }
  for (Plugin& entry : config.loggers) {
    if (entry.is_python()) inputs.push_back(python_input("loggers", entry.name));
  }
  std::erase_if(inputs, [](const Input& input) { return *input.text == Data::kSynthetic; });
  return inputs;
}

}  // namespace hone::config
