#include "hone/dialects/dialects.h"

#include <algorithm>

#include "hone/base/strings.h"

namespace hone::dialects {
namespace {

bool has_any(const Node& map, const Names& keys) {
  return std::ranges::any_of(keys, [&](const auto& key) { return map.find(key) != nullptr; });
}

std::string dialect_of(const Node& content) {
  if (has_any(content, {"trainer", "runconfig", "train_input", "eval_input"})) return "cerebras";
  if (has_any(content, {"extends", "task", "model", "data", "train"})) return "";
  if (has_any(content, {"base_model"})) return "axolotl";
  if (has_any(content, {"model_name_or_path"}))
    return has_any(content, {"stage", "finetuning_type", "dataset", "template", "cutoff_len"})
               ? "llamafactory"
               : "trl";
  if (has_any(content, {"output_dir"})) return "";
  if (has_any(content, {"model_config", "actor_model_config", "tokenizer_config", "training_config",
                        "rl_training_config", "optimizer_config", "grpo_config"})) {
    return "tunix";
  }
  const bool is_maxtext =
      has_any(content, {"base_config", "base_emb_dim", "base_num_decoder_layers",
                        "base_output_directory", "dataset_type", "decoder_block",
                        "global_parameter_scale", "per_device_batch_size", "rl"});
  return is_maxtext ? "maxtext" : "";
}

}  // namespace

std::optional<Command> recognize(const fs::path& file, const Node* content, Names words) {
  const std::string name = file.string();
  if (content == nullptr && is_dialect(name)) return Command{name, std::move(words)};
  std::string dialect;
  std::string first = name;
  if (content != nullptr) {
    dialect = dialect_of(*content);
    // Tunix takes the bare name for its packaged file.
    if (name == "base_config.yaml") first = "./" + name;
  } else if (file.filename() == "base_config.yaml") {
    dialect = "tunix";
  } else if (file.filename() == "base.yml" || file.parent_path().filename() == "post_train") {
    dialect = "maxtext";
  } else if (name.starts_with("--exp") || name.find("lm_cloud.") != std::string::npos) {
    dialect = "pax";
    if (!name.starts_with("--")) first = "--exp=" + name;
  }
  if (dialect.empty()) return std::nullopt;
  words.insert(words.begin(), first);
  return Command{dialect, std::move(words)};
}

Names take_overrides(Command& command) {
  Config blank;
  const Fields sections(slot_of(blank));
  const auto is_foreign = [&](const std::string& word) {
    const std::string first = word.substr(0, word.find_first_of(".="));
    if (word.find('=') == std::string::npos) return true;
    // MaxText's section of that name has other keys.
    const Names of_maxtext = {"dpo.algo=", "dpo.dpo_",
                              "dpo.orpo_lambda=", "dpo.max_prompt_length="};
    if (std::ranges::any_of(of_maxtext, [&](const auto& start) { return word.starts_with(start); }))
      return command.dialect == "maxtext";
    if (first == "override_config_file") return command.dialect == "tunix";
    return sections.find(first) == nullptr;
  };
  const auto native = std::ranges::stable_partition(command.words, is_foreign);
  Names overrides(native.begin(), native.end());
  command.words.erase(native.begin(), native.end());
  return overrides;
}

void translate(Translation& translation) {
  const std::string& name = translation.loaded().dialect;
  if (name == "tunix") translate_tunix(translation);
  if (name == "maxtext") translate_maxtext(translation);
  if (name == "cerebras") translate_cerebras(translation);
  if (name == "pax") translate_pax(translation);
  if (name == "axolotl") translate_axolotl(translation);
  if (name == "llamafactory") translate_llamafactory(translation);
  if (name == "trl") translate_trl(translation);
}

bool is_dialect(std::string_view word) {
  return word == "tunix" || word == "maxtext" || word == "cerebras" || word == "pax" ||
         word == "axolotl" || word == "llamafactory" || word == "trl";
}

bool asks_to_evaluate(std::string_view dialect, Names words) {
  const Node flags = take_flags(words, {});
  if (dialect == "pax")
    return flags.find("mode") != nullptr && lowercase(flags.find("mode")->text) == "eval";
  return dialect == "cerebras" && !words.empty() && words[0].starts_with("validate");
}

}  // namespace hone::dialects
