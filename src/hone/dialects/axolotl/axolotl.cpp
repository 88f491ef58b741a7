#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/dialects/axolotl/parts.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/transformers/trainer.h"

namespace hone::dialects {
namespace {

void check_axolotl_plugins(const Section& keys) {
  for (const std::string& plugin : keys.texts("plugins")) {
    const auto is_it = [&](const char* name) { return plugin.ends_with(name); };
    if (std::ranges::none_of(std::array{"CutCrossEntropyPlugin", "LigerPlugin", "KernelsPlugin",
                                        "ExpertParallelPlugin", "SwanLabPlugin"},
                             is_it))
      keys.refuse("plugins", fmt::format("hone does not support `{:.80}`; remove it", plugin));
  }
  keys.list_idle("plugins", "these choose kernels or loggers");
}

Json axolotl_model(const Section& keys) {
  Json model = {{"source", model_source(keys, "base_model", "revision_of_model")}};
  if (keys.flag("load_in_4bit") || keys.flag("load_in_8bit"))
    model["quantize"] = keys.flag("load_in_4bit") ? "nf4" : "int8";
  if (!keys.has("adapter")) {
    for (const char* key : {"lora_r", "lora_alpha", "lora_dropout", "lora_target_modules",
                            "lora_target_linear", "lora_model_dir"})
      keys.list_idle(key, "`adapter` is not set, so every weight is trained");
    return model;
  }
  keys.word("adapter", {"lora", "qlora"});
  if (keys.has("lora_model_dir")) model["source"] = keys.text("lora_model_dir");
  Json& lora = model["lora"] = {{"rank", keys.integer("lora_r", 1)},
                                {"alpha", keys.number("lora_alpha")},
                                {"dropout", keys.number("lora_dropout")},
                                {"rslora", keys.flag("peft_use_rslora")},
                                {"dora", keys.flag("peft_use_dora")},
                                {"modules_to_save", keys.texts("lora_modules_to_save")}};
  if (keys.flag("lora_target_linear")) lora["targets"] = LoraTargets::kAllLinear;
  set_lora_targets(lora, keys, "lora_target_modules", "lora_target_parameters");
  return model;
}

// Examples use the key to freeze an image encoder.
void check_unfrozen_parameters(const Section& keys) {
  Names patterns = keys.texts("unfrozen_parameters");
  for (std::string& pattern : patterns) std::erase(pattern, '^');
  const auto has = [&](const char* pattern) { return std::ranges::count(patterns, pattern) > 0; };
  if (!patterns.empty() && !(has("model.language_model.*") && (has("lm_head.*") || has("lm_head"))))
    keys.refuse("unfrozen_parameters",
                "hone takes a list of what is frozen; remove the key, and set model.freeze");
  keys.list_idle("unfrozen_parameters", "hone trains only a model's text part");
}

void add_axolotl_objective(Json& config, const Section& keys) {
  std::string method =
      keys.has("rl") ? keys.word("rl", {"dpo", "ipo", "orpo", "simpo", "kto"}) : "";
  // Axolotl takes either key for any method.
  const double beta = keys.number(keys.has("rl_beta") ? "rl_beta" : "orpo_alpha");
  if (keys.flag("reward_model")) {
    if (!method.empty()) keys.refuse("rl", "reward_model is set too; remove one");
    keys.word("num_labels", {"1"});
    config["task"] = method = "reward";
    config["reward"]["center"] = keys.number("center_rewards_coefficient");
  } else if (method == "kto") {
    config["task"] = "kto";
    config["kto"] = {{"beta", beta},
                     {"desirable_weight", keys.number("kto_desirable_weight")},
                     {"undesirable_weight", keys.number("kto_undesirable_weight")}};
  } else if (!method.empty()) {
    config["task"] = "dpo";
    config["dpo"] = {{"loss", method == "dpo" ? "sigmoid" : method}, {"beta", beta}};
    if (method == "simpo")
      config["dpo"].update(
          {{"margin", keys.number("simpo_gamma")}, {"sft_weight", keys.number("cpo_alpha")}});
  } else {
    config["task"] = keys.has("pretraining_dataset") ? "pretrain" : "sft";
  }
  for (const auto& [key, reader] : {std::pair{"num_labels", "reward"},
                                    {"center_rewards_coefficient", "reward"},
                                    {"kto_desirable_weight", "kto"},
                                    {"kto_undesirable_weight", "kto"},
                                    {"simpo_gamma", "simpo"},
                                    {"cpo_alpha", "simpo"}}) {
    if (method != reader) keys.list_idle(key, "only another method reads it");
  }
}

void add_axolotl_extras(Json& config, const Section& keys) {
  Translation& translation = keys.translation();
  if (keys.section("model_config", "model_config").flag("output_router_logits") &&
      scores_tokens(config["task"])) {
    config["train"]["balance_loss"] = 0.001;
    translation.note(
        "model_config.output_router_logits: the balance loss weighs 0.001; set train.balance_loss "
        "to the model's router_aux_loss_coef");
  }
  if (keys.has("cosine_min_lr_ratio") && config["schedule"]["name"] == "cosine")
    config["schedule"]["end_factor"] = keys.number("cosine_min_lr_ratio");
  if (config["schedule"].contains("warmup_ratio"))
    translation.note("warmup_ratio: hone rounds the warm-up's steps up, and Axolotl down{}",
                     keys.is_usual("warmup_ratio") ? " and to at most 100" : "");
  if (keys.has("loraplus_lr_ratio"))
    config["optimizer"]["groups"].push_back(
        {{"parameters", {"lora_B"}}, {"rate_factor", keys.number("loraplus_lr_ratio")}});
  const bool evaluates =
      config["data"].contains("eval") || config["data"].contains("eval_fraction");
  if (evaluates && !keys.has("eval_steps") && !keys.has("eval_strategy"))
    config["eval"]["every_epoch"] = true;
  if (evaluates && keys.has("evals_per_epoch") && keys.integer("evals_per_epoch") > 1)
    translation.note("evals_per_epoch: hone evaluates once an epoch; train.eval_every adds more");
  if (keys.has("early_stopping_patience"))
    config["callbacks"].push_back(
        {{"name", "early_stopping"}, {"patience", keys.integer("early_stopping_patience", 1)}});
  for (const auto& [logger, project, name] :
       {std::tuple{"wandb", "wandb_project", "wandb_name"},
        {"mlflow", "mlflow_experiment_name", "mlflow_run_name"}}) {
    if (!keys.has(project)) continue;
    Json entry = {{"name", logger}, {"project", keys.text(project)}};
    if (keys.has(name)) entry["run_name"] = keys.text(name);
    add_logger(config, std::move(entry));
  }
}

}  // namespace

void translate_axolotl(Translation& translation) {
  Names words = translation.words();
  if (!words.empty() && words[0] == "train") words.erase(words.begin());
  const Node map = read_arguments(std::move(words), "axolotl", /*keeps_nulls=*/false);
  const Section keys(translation, map, "", "the config");
  check_axolotl_plugins(keys);
  check_unfrozen_parameters(keys);
  Json config = {{"model", axolotl_model(keys)}};
  add_axolotl_objective(config, keys);
  add_axolotl_data(config, keys);
  add_training(config, keys, {"micro_batch_size", "num_epochs", "optimizer", "lr_scheduler"});
  add_axolotl_extras(config, keys);
  translation.add_run(std::move(config), map.origin);
}

}  // namespace hone::dialects
