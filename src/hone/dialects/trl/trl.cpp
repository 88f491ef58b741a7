#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/config/dpo.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/transformers/trainer.h"

namespace hone::dialects {
namespace {

// A file alone does not say which command it is for.
std::string guess_trl_command(const Node& map, Translation& translation) {
  if (const Node* task = translation.overridden("task")) return task->text;
  const auto has_own_key = [&](const char* table, const char* other) {
    return std::ranges::any_of(map.children, [&](const Node& key) {
      return find_key_table("trl", table)->find(key.key) != nullptr &&
             find_key_table("trl", "sft")->find(key.key) == nullptr &&
             find_key_table("trl", other)->find(key.key) == nullptr;
    });
  };
  std::string command = has_own_key("dpo", "sft") ? "dpo" : "sft";
  if (has_own_key("grpo", "dpo")) command = "grpo";
  if (has_own_key("kto", "dpo")) command = "kto";
  if (has_own_key("reward", "dpo")) command = "reward";
  translation.note(
      "by its keys the file is for `trl {}`; `hone trl COMMAND --config FILE` names another",
      command);
  return command;
}

Json trl_model(const Section& keys) {
  Json model = {{"source", model_source(keys, "model_name_or_path", "model_revision")}};
  if (keys.flag("load_in_4bit") || keys.flag("load_in_8bit"))
    model["quantize"] = keys.flag("load_in_4bit") ? "nf4" : "int8";
  if (!keys.flag("use_peft")) {
    for (const char* key :
         {"lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "lora_target_parameters",
          "lora_modules_to_save", "use_rslora", "use_dora"})
      keys.list_idle(key, "use_peft is not set, so every weight is trained");
    return model;
  }
  Json& lora = model["lora"] = {{"rank", keys.integer("lora_r", 1)},
                                {"alpha", keys.number("lora_alpha")},
                                {"dropout", keys.number("lora_dropout")},
                                {"rslora", keys.flag("use_rslora")},
                                {"dora", keys.flag("use_dora")},
                                {"modules_to_save", keys.texts("lora_modules_to_save")}};
  // TRL makes a list of a lone name.
  if (const Names one = keys.texts("lora_target_modules");
      one.size() == 1 && one[0].find_first_of("-*|(") == std::string::npos &&
      !keys.has("lora_target_parameters")) {
    lora.update({{"experts", false}, {"targets", one}});
  } else {
    set_lora_targets(lora, keys, "lora_target_modules", "lora_target_parameters");
  }
  return model;
}

Json trl_data(const Section& keys, bool evaluates) {
  Json data = {{"train", Json::array()}};
  const std::vector<Node> mixture = keys.items("datasets");
  for (size_t i = 0; i < mixture.size(); ++i) {
    const Section entry(keys.translation(), mixture[i], fmt::format("datasets[{}].", i),
                        "datasets");
    for (Json& source : sources_of({entry.text("path"), entry.text("name"), entry.text("split"),
                                    entry.texts("data_files")},
                                   entry, "path")) {
      if (entry.has("fraction") && entry.number("fraction") < 1)
        source["take"] = entry.number("fraction");
      data["train"].push_back(std::move(source));
    }
  }
  if (!mixture.empty()) {
    keys.list_idle("dataset_name", "`datasets` takes its place");
    if (keys.has("test_split_size")) data["eval_fraction"] = keys.number("test_split_size");
    return data;
  }
  if (keys.translation().overridden("data.train") != nullptr && !keys.has("dataset_name"))
    return data;
  HubDataset dataset{keys.text("dataset_name"), keys.text("dataset_config"),
                     keys.text("dataset_train_split")};
  data["train"] = sources_of(dataset, keys, "dataset_name");
  dataset.split = keys.text("dataset_test_split");
  if (evaluates) data["eval"] = evaluation_sources_of(dataset, keys, "dataset_test_split");
  return data;
}

void add_trl_length(Json& data, const Section& keys) {
  if (keys.has("max_length"))
    data.update({{"max_length", keys.integer("max_length", 2)}, {"overlong", "cut"}});
}

void add_trl_sft(Json& config, const Section& keys) {
  keys.word("loss_type", {"nll", "chunked_nll"});
  Json& data = config["data"];
  add_trl_length(data, keys);
  if (keys.flag("packing")) data["pack"] = true;
  if (keys.has("dataset_text_field")) {
    data["columns"]["text"] = keys.text("dataset_text_field");
  } else {
    keys.translation().note(
        "hone takes columns such as `instruction` and `output` before `text`, and TRL does not; "
        "dataset_text_field chooses the text");
  }
  if (keys.has("chat_template_path"))
    config["tokenizer"]["chat_template"] = keys.text("chat_template_path");
  if (!keys.flag("assistant_only_loss"))
    keys.translation().note(
        "of rows with `messages`, hone learns only the assistant's turns, as under "
        "assistant_only_loss");
}

void add_trl_dpo(Json& config, const Section& keys) {
  add_trl_length(config["data"], keys);
  Names losses = keys.texts("loss_type");
  std::vector<double> weights = keys.numbers("loss_weights");
  if (weights.empty()) weights.assign(losses.size(), 1);
  if (weights.size() != losses.size())
    keys.refuse("loss_weights", "give one for each of loss_type");
  Json& native = config["dpo"] = {{"beta", keys.number("beta")}};
  if (const auto at = std::ranges::find(losses, "sft") - losses.begin(); at < std::ssize(losses)) {
    native["sft_weight"] = weights[at];
    losses.erase(losses.begin() + at);
    weights.erase(weights.begin() + at);
  }
  if (losses.size() != 1 || weights[0] != 1)
    keys.refuse("loss_type", "hone takes one loss with a weight of 1, and `sft` beside it");
  native["loss"] = losses[0];
  if (losses[0] != "sigmoid" && Dpo{losses[0]}.takes_smoothing()) {
    native["label_smoothing"] = keys.number("label_smoothing");
  } else {
    keys.list_idle("label_smoothing", "TRL does not read it for this loss");
  }
  if (losses[0] == "discopop") native["discopop_tau"] = keys.number("discopop_tau");
  if (losses[0] != "discopop") keys.list_idle("discopop_tau", "only the loss `discopop` reads it");
}

void add_trl_kto(Json& config, const Section& keys) {
  add_trl_length(config["data"], keys);
  config["kto"] = {{"loss", keys.word("loss_type", {"kto", "apo_zero_unpaired"})},
                   {"beta", keys.number("beta")},
                   {"desirable_weight", keys.number("desirable_weight")},
                   {"undesirable_weight", keys.number("undesirable_weight")}};
}

void add_trl_reward_model(Json& config, const Section& keys) {
  add_trl_length(config["data"], keys);
  if (keys.has("max_length")) config["data"]["overlong"] = "drop";
  if (keys.has("center_rewards_coefficient"))
    config["reward"]["center"] = keys.number("center_rewards_coefficient");
  if (keys.has("chat_template_path"))
    config["tokenizer"]["chat_template"] = keys.text("chat_template_path");
}

Json trl_reward(const std::string& name, const Section& keys) {
  if (name == "think_format_reward")
    return {{"name", "regex"}, {"pattern", "(?s)\\A<think>(?!.*<think>).*?</think>"}};
  if (name == "accuracy_reward") {
    keys.translation().note(
        "reward_funcs: hone's `math` stands for accuracy_reward; it reads \\boxed{{}}, and knows "
        "fewer equal forms");
    return {{"name", "math"}, {"column", "solution"}};
  }
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos)
    keys.refuse(
        "reward_funcs",
        fmt::format("hone lacks `{:.60}`; put it in a file, and name it as MODULE.FUNCTION", name));
  std::string file = name.substr(0, dot);
  std::ranges::replace(file, '.', '/');
  return {{"name", fmt::format("{}.py:{}", file, name.substr(dot + 1))}};
}

void add_trl_rollouts(Json& config, const Section& keys) {
  const int64_t samples = keys.integer("num_generations", 2);
  const int64_t rows = config["data"]["batch_size"];
  if (rows % samples != 0)
    keys.refuse("num_generations",
                fmt::format("it does not divide the {} samples of a step; change one", rows));
  config["data"]["batch_size"] = rows / samples;
  if (keys.has("chat_template_kwargs"))
    config["data"]["chat_template_kwargs"] = json_of(keys.get("chat_template_kwargs"));
  config["task"] = "grpo";
  Json& grpo = config["grpo"] = {{"num_generations", samples},
                                 {"max_new_tokens", keys.integer("max_completion_length", 1)},
                                 {"temperature", keys.number("temperature")},
                                 {"top_p", keys.number("top_p")},
                                 {"top_k", keys.has("top_k") ? keys.integer("top_k") : 0},
                                 {"beta", keys.number("beta")},
                                 {"num_iterations", keys.integer("num_iterations", 1)},
                                 {"epsilon", keys.number("epsilon")},
                                 {"mask_truncated", keys.flag("mask_truncated_completions")}};
  if (keys.has("epsilon_high")) grpo["epsilon_high"] = keys.number("epsilon_high");
  if (keys.has("num_generations_eval"))
    grpo["eval_samples"] = keys.integer("num_generations_eval", 1);
  if (keys.has("reward_model_name_or_path")) {
    const std::string model = keys.text("reward_model_name_or_path");
    grpo["rewards"].push_back(
        {{"name", model.find('/') == std::string::npos ? "./" + model : model}});
  }
  for (const std::string& name : keys.texts("reward_funcs"))
    grpo["rewards"].push_back(trl_reward(name, keys));
  const std::vector<double> weights = keys.numbers("reward_weights");
  if (!weights.empty() && weights.size() != grpo["rewards"].size())
    keys.refuse("reward_weights", "give one for each of reward_funcs");
  for (size_t i = 0; i < weights.size(); ++i) grpo["rewards"][i]["weight"] = weights[i];
}

void add_trl_grpo(Json& config, const Section& keys) {
  add_trl_rollouts(config, keys);
  const std::string loss = keys.word("loss_type", {"grpo", "dapo", "bnpo", "dr_grpo", "cispo"});
  const std::map<std::string, std::string> averages = {{"grpo", "sequence"},
                                                       {"dapo", "token"},
                                                       {"bnpo", "token"},
                                                       {"cispo", "token"},
                                                       {"dr_grpo", "constant"}};
  const std::string scaling = keys.word("scale_rewards", {"group", "true", "none", "false"});
  Json& grpo = config["grpo"];
  grpo.update({{"kl_times_ratio", keys.flag("use_bias_correction_kl")},
               {"entropy_weight", keys.number("entropy_coef")},
               {"average", averages.at(loss)},
               {"ratio", keys.word("importance_sampling_level", {"token", "sequence"})},
               {"scale_rewards", scaling == "group" || scaling == "true"}});
  if (loss != "cispo") return;
  // There it is the bound itself, and not its distance from 1.
  if (grpo.value("epsilon_high", 0.0) < 1)
    keys.refuse("epsilon_high", "under cispo it is the largest weight; use 1 or more, such as 5");
  grpo.update({{"clip", "weight"}, {"epsilon_high", keys.number("epsilon_high") - 1}});
}

void add_trl_rloo(Json& config, const Section& keys) {
  add_trl_rollouts(config, keys);
  config["grpo"]["variant"] = "rloo";
}

struct TrlCommand {
  std::string_view name;
  double learning_rate;
  void (*add_keys)(Json&, const Section&);
};

constexpr auto kTrlCommands = std::to_array<TrlCommand>({{"sft", 2e-5, add_trl_sft},
                                                         {"dpo", 1e-6, add_trl_dpo},
                                                         {"kto", 1e-6, add_trl_kto},
                                                         {"reward", 1e-4, add_trl_reward_model},
                                                         {"grpo", 1e-6, add_trl_grpo},
                                                         {"rloo", 1e-6, add_trl_rloo}});

}  // namespace

void translate_trl(Translation& translation) {
  Names words = translation.words();
  std::string command;
  if (!words.empty() && words[0].find_first_of("./=-") == std::string::npos &&
      !fs::exists(words[0])) {
    command = words[0];
    words.erase(words.begin());
  }
  Node map = read_arguments(std::move(words), "trl", /*keeps_nulls=*/true);
  if (command.empty()) command = guess_trl_command(map, translation);
  const auto* known = std::ranges::find(kTrlCommands, command, &TrlCommand::name);
  if (known == kTrlCommands.end())
    throw InputError(
        "trl: hone does not support the command `{:.60}`; use sft, dpo, kto, reward, grpo or rloo",
        command);

  // Where TRL's defaults are not those of transformers.
  const auto is_unset = [&](const char* key) {
    return map.find(key) == nullptr || map.find(key)->is_null();
  };
  Node defaults{Node::Form::kMap};
  if (is_unset("learning_rate")) defaults.add("learning_rate", number_node(known->learning_rate));
  if (is_unset("bf16")) defaults.add("bf16", parse_value("true", map.origin, "bf16"));
  const std::string origin = map.origin;
  map.merge(std::move(defaults));
  map.origin = origin;

  const Section training = take_training_arguments(translation, map);
  Node own{.form = Node::Form::kMap, .origin = origin};
  std::erase_if(map.children, [&](const Node& key) {
    const bool is_own = find_key_table("trl", command)->find(key.key) != nullptr;
    if (is_own) own.children.push_back(key);
    return is_own;
  });
  const Section shared(translation, std::move(map), "", "every command");
  const Section keys(translation, std::move(own), "", command);
  const std::string when = training.text("eval_strategy");
  Json config = {{"task", command},
                 {"model", trl_model(shared)},
                 {"data", trl_data(shared, when == "steps" || when == "epoch")}};
  add_training_arguments(config, training,
                         shared.has("num_processes") ? shared.integer("num_processes", 1) : 0);
  if (shared.has("router_aux_loss_coef"))
    config["train"]["balance_loss"] = shared.number("router_aux_loss_coef");
  known->add_keys(config, keys);
  translation.add_run(std::move(config), origin);
}

}  // namespace hone::dialects
