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
    if (reward.schema) inputs.push_back({key, &*reward.schema, Input::Kind::kCode});
  }
}

}  // namespace

std::vector<Input> inputs_of(Config& config) {
  using enum Input::Kind;
  std::vector<Input> inputs;
  inputs.reserve(config.data.train.size());
  for (Source& source : config.data.train) {
    inputs.push_back({"data.train", &source.path, kData});
  }
  for (auto& [name, paths] : config.data.eval) {
    for (std::string& path : paths) inputs.push_back({"data.eval", &path, kData});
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
  if (config.task == "grpo") add_rewards(inputs, "grpo.rewards", config.grpo->rewards);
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
