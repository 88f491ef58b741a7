#include "hone/cli/foreign.h"

#include <algorithm>

#include "hone/cli/examples.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"

namespace hone::cli {
namespace {

using config::Names;

void add_dialect(CLI::App& app, const std::string& name, const std::string& summary,
                 const std::string& arguments, const std::string& examples) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("ARGUMENTS", arguments)->expected(0, CLI::detail::expected_max_vector_size);
  set_examples(*command, examples,
               "hone's own key=value overrides go on top. `hone plan " + name +
                   " ...` shows the run without starting it.");
}

// hone's own flags have dashes between their words.
bool is_foreign_flag(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  return name.starts_with("--") && (name == "--exp" || name.find('_') != std::string::npos);
}

}  // namespace

void add_dialects(CLI::App& app) {
  add_dialect(app, "tunix", "Run a command line of Tunix",
              "peft_main, grpo_main or ppo_main, the base config, and key=value pairs",
              "hone tunix peft_main base_config.yaml override_config_file=sft.yaml\n"
              "hone tunix grpo_main base_config.yaml override_config_file=grpo.yaml batch_size=2");
  add_dialect(app, "maxtext", "Run a command line of MaxText",
              "A program such as train_rl, a config, and key=value pairs",
              "hone maxtext base.yml run_name=demo dataset_type=synthetic steps=20\n"
              "hone maxtext train_rl model_name=qwen3-0.6b run_name=maths\n"
              "hone maxtext base.yml model_name=qwen3-0.6b run_name=q data.train=text.jsonl");
  add_dialect(app, "cerebras", "Run a config of Cerebras Model Zoo",
              "fit, validate or validate_all, the params file, and cszoo's flags",
              "hone cerebras fit params.yaml --model_dir model_dir\n"
              "hone cerebras validate_all params.yaml");
  add_dialect(
      app, "pax", "Run an experiment of Pax", "--exp, --job_log_dir and Pax's other flags",
      "hone pax --exp=tasks.lm.params.lm_cloud.LmCloudSpmdTest --job_log_dir=logs\n"
      "hone pax --exp=tasks.lm.params.lm_cloud.LmCloudSpmdTest --job_log_dir=logs --mode=eval");
  add_dialect(app, "axolotl", "Run a config of Axolotl", "train, the config, and --key value pairs",
              "hone axolotl train lora.yml\n"
              "hone axolotl train lora.yml --learning_rate 1e-4");
  add_dialect(app, "llamafactory", "Run a config of LLaMA-Factory",
              "train, the config, and key=value pairs",
              "hone llamafactory train lora_sft.yaml\n"
              "hone llamafactory train lora_sft.yaml learning_rate=1e-5");
  add_dialect(app, "trl", "Run a command line of TRL",
              "sft, dpo, kto, reward, grpo or rloo, and TRL's flags",
              "hone trl sft --config sft.yaml\n"
              "hone trl dpo --config dpo.yaml --beta 0.2");
}

Names route_foreign_words(const CLI::App& app, Names words) {
  const auto asks_for_help = [](const std::string& word) {
    return word == "-h" || word == "--help";
  };
  if (words.empty() || std::ranges::any_of(words, asks_for_help)) return words;
  if (dialects::is_dialect(words[0])) {
    const bool evaluates = dialects::asks_to_evaluate(words[0], {words.begin() + 1, words.end()});
    words.insert(words.begin(), evaluates ? "eval" : "train");
  }
  const CLI::App* command = app.get_subcommand_no_throw(words[0]);
  if (command == nullptr || command->get_option_no_throw("CONFIG") == nullptr) return words;
  if (std::ranges::none_of(words, dialects::is_dialect) &&
      std::ranges::none_of(words, is_foreign_flag))
    return words;

  Names own = {words[0]};
  Names others = {"--"};
  bool has_mistake = false;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string name = words[i].substr(0, words[i].find('='));
    const CLI::Option* option =
        name.starts_with('-') ? command->get_option_no_throw(name) : nullptr;
    const bool is_mistyped = name.starts_with("--") && name.find('-', 2) != std::string::npos;
    has_mistake |= option == nullptr && is_mistyped;
    (option != nullptr || is_mistyped ? own : others).push_back(words[i]);
    if (option != nullptr && option->get_expected_min() > 0 && name == words[i] &&
        i + 1 < words.size())
      own.push_back(words[++i]);
  }
  // The parser would name the "--" as a mistake too.
  if (has_mistake) std::erase_if(others, [](const auto& word) { return word.starts_with('-'); });
  own.insert(own.end(), others.begin(), others.end());
  return own;
}

}  // namespace hone::cli
