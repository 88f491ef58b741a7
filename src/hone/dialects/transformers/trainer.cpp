#include "hone/dialects/transformers/trainer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::dialects {
namespace {

bool has_evaluation(const Json& config, const Translation& translation) {
  return config["data"].contains("eval") || config["data"].contains("eval_fraction") ||
         translation.overridden("data.eval") != nullptr ||
         translation.overridden("data.eval_fraction") != nullptr;
}

Json trainer_optimizer(const Section& keys, const char* key) {
  const std::string name =
      keys.word(key, {"adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused",
                      "paged_adamw_32bit", "adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit",
                      "paged_adamw_8bit", "adamw_torch_4bit", "sgd"});
  Json optimizer = {{"name", name == "sgd" ? name : "adamw"},
                    {"learning_rate", keys.number("learning_rate")},
                    {"weight_decay", keys.number("weight_decay")},
                    {"max_grad_norm", keys.number("max_grad_norm")}};
  if (name == "sgd") return optimizer;
  optimizer["betas"] = {keys.number("adam_beta1"), keys.number("adam_beta2")};
  optimizer["eps"] = keys.number("adam_epsilon");
  if (name.ends_with("4bit"))
    keys.translation().note("{}: hone keeps the optimizer's state in 8 bits", keys.name_of(key));
  const bool is_narrow = name.ends_with("8bit") || name.ends_with("4bit");
  if (is_narrow && keys.translation().hardware().is_compiled) {
    keys.translation().note("{}: under XLA the optimizer's state has 32 bits", keys.name_of(key));
  } else if (is_narrow) {
    optimizer["state_bits"] = 8;
  }
  return optimizer;
}

Json trainer_schedule(const Section& keys, const char* key) {
  const std::string name = keys.word(key, {"linear", "cosine", "constant", "constant_with_warmup"});
  Json schedule = {{"name", name.starts_with("constant") ? "constant" : name}};
  // Below 1, warmup_steps is a share too.
  const double warmup =
      keys.number(keys.has("warmup_steps") && keys.number("warmup_steps") > 0 ? "warmup_steps"
                                                                              : "warmup_ratio");
  if (name == "constant" || warmup == 0) return schedule;
  if (warmup < 1 || !keys.has("warmup_steps") || keys.number("warmup_steps") == 0) {
    schedule["warmup_ratio"] = warmup;
  } else {
    schedule["warmup_steps"] = keys.integer("warmup_steps");
  }
  return schedule;
}

// Nothing for a share of the run's steps, which are not known yet.
Json steps_between(const Section& keys, std::string_view key) {
  if (!keys.has(key)) return {};
  if (keys.number(key) >= 1) return keys.integer(key);
  keys.list_idle(key, "hone counts whole steps");
  return {};
}

// `--name a b` gives a list, as in argparse.
Names with_lists_joined(const Names& words) {
  Names joined;
  for (size_t i = 0; i < words.size(); ++i) {
    joined.push_back(words[i]);
    if (!words[i].starts_with("--")) continue;
    const auto is_value = [](const std::string& word) {
      return !word.starts_with("--") && word.find('=') == std::string::npos;
    };
    const auto first = words.begin() + static_cast<ptrdiff_t>(i) + 1;
    const Names values(first, std::find_if_not(first, words.end(), is_value));
    if (values.size() < 2 || !is_value(words[i].substr(2))) continue;
    joined.push_back(dump_json(values));
    i += values.size();
  }
  return joined;
}

}  // namespace

Node read_arguments(Names words, const std::string& program, bool keeps_nulls) {
  words = with_lists_joined(words);
  Node flags = take_flags(words, {});
  Node map{.form = Node::Form::kMap, .origin = "command line"};
  if (const Node* file = flags.find("config")) words.insert(words.begin(), file->text);
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_pair = words[i].find('=') != std::string::npos;
    if (i > 0 && !is_pair)
      throw InputError("{}: `{:.200}` is neither a flag nor key=value; give one file", program,
                       words[i]);
    if (i == 0 && !is_pair) map = read_map(words[i]);
    if (is_pair) map.merge(parse_argument(words[i]));
  }
  std::erase_if(flags.children, [](const Node& flag) { return flag.key == "config"; });
  for (Node& flag : flags.children) {
    if (flag.is_scalar() && flag.text.empty()) flag.text = "true";
  }
  const std::string origin = map.origin;
  map.merge(std::move(flags));
  map.origin = origin;
  if (map.children.empty()) throw InputError("{}: name a config", program);
  if (!keeps_nulls) std::erase_if(map.children, [](const Node& key) { return key.is_null(); });
  return map;
}

Section take_training_arguments(Translation& translation, Node& map) {
  constexpr std::string_view kTable = "TrainingArguments";
  const KeyTable* table = find_key_table(translation.loaded().dialect, kTable);
  Node own{.form = Node::Form::kMap, .origin = map.origin};
  std::erase_if(map.children, [&](const Node& key) {
    if (table->find(key.key) != nullptr && !key.is_null()) own.children.push_back(key);
    return table->find(key.key) != nullptr;
  });
  return {translation, std::move(own), "", kTable};
}

void add_training(Json& config, const Section& keys, const TrainerKeys& names, int64_t devices) {
  Translation& translation = keys.translation();
  if (devices == 0) devices = translation.hardware().devices;
  config["output_dir"] = keys.text("output_dir");
  config["seed"] = keys.integer("seed");
  config["model"]["dropout"] = "auto";
  const double rows =
      1.0 * keys.integer(names.batch, 1) * keys.integer("gradient_accumulation_steps", 1) * devices;
  if (rows > 1e12) keys.refuse(names.batch, "a step would have over 1e12 rows; lower it");
  config["data"]["batch_size"] = static_cast<int64_t>(rows);
  config["optimizer"] = trainer_optimizer(keys, names.optimizer);
  config["schedule"] = trainer_schedule(keys, names.schedule);
  config["mesh"] = translation.mesh_for({.fsdp = devices});

  Json& train = config["train"];
  if (keys.has("max_steps") && keys.integer("max_steps", -1) > 0) {
    train["steps"] = keys.integer("max_steps");
  } else {
    train["epochs"] = keys.number(names.epochs);
  }
  const bool is_bf16 = lowercase(keys.text("bf16")) == "auto" || keys.flag("bf16");
  train["precision"] = is_bf16 ? translation.bfloat16("bf16") : "fp32";
  if (keys.flag("fp16")) train["precision"] = "fp16";
  train["log_every"] = steps_between(keys, "logging_steps");
  const std::string when = keys.has("eval_strategy")
                               ? keys.word("eval_strategy", {"no", "false", "steps", "epoch"})
                               : "steps";
  if (when == "steps") train["eval_every"] = steps_between(keys, "eval_steps");
  if (when == "epoch" && has_evaluation(config, translation)) config["eval"]["every_epoch"] = true;
  config["checkpoint"] = {{"every", steps_between(keys, "save_steps")}};
  if (keys.has("save_total_limit")) config["checkpoint"]["keep"] = keys.integer("save_total_limit");
  if (!keys.flag("load_best_model_at_end")) return;
  if (keys.has("metric_for_best_model")) keys.word("metric_for_best_model", {"loss", "eval_loss"});
  config["callbacks"].push_back("keep_best");
  translation.note("load_best_model_at_end: the best model is in best/, and final/ has the last");
}

void add_logger(Json& config, Json logger) {
  if (!config.contains("loggers")) config["loggers"] = {"progress", "jsonl", "tensorboard"};
  config["loggers"].push_back(std::move(logger));
}

void add_training_arguments(Json& config, const Section& keys, int64_t devices) {
  add_training(config, keys, {}, devices);
  Json& data = config["data"];
  if (keys.word("train_sampling_strategy", {"random", "sequential"}) == "sequential")
    data["shuffle"] = false;
  if (keys.flag("dataloader_drop_last")) data["drop_last"] = true;
  if (keys.has("data_seed")) data["seed"] = keys.integer("data_seed");
  if (keys.flag("use_cpu")) config["device"] = "cpu";
  if (keys.flag("eval_on_start") && has_evaluation(config, keys.translation()))
    config["eval"]["at_start"] = true;
  for (const std::string& name : keys.texts("report_to")) {
    if (name == "wandb" || name == "mlflow") {
      add_logger(config, keys.has("run_name")
                             ? Json{{"name", name}, {"run_name", keys.text("run_name")}}
                             : Json(name));
    } else if (name != "none" && name != "tensorboard") {
      keys.translation().note(
          "report_to: hone has no logger `{:.60}`; it has tensorboard, wandb and mlflow", name);
    }
  }
}

std::string model_source(const Section& keys, std::string_view name, std::string_view revision) {
  if (!keys.has(name)) keys.refuse(name, "missing; name a model");
  return keys.text(name) + (keys.has(revision) ? "@" + keys.text(revision) : "");
}

void set_lora_targets(Json& lora, const Section& keys, std::string_view modules,
                      std::string_view parameters) {
  // peft adapts a mixture's experts only as parameters.
  lora["experts"] = keys.has(parameters);
  if (keys.has(modules) && keys.get(modules).is_scalar()) lora["targets"] = keys.text(modules);
  if (lora.contains("targets")) return;
  Names names = keys.texts(modules);
  for (const std::string& parameter : keys.texts(parameters)) {
    const std::string name = parameter.substr(parameter.rfind('.') + 1);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (keys.has(parameters))
    keys.translation().note("{}: hone also adapts any dense layer that has one of these names",
                            keys.name_of(parameters));
  if (!names.empty())
    lora["targets"] = names == Names{LoraTargets::kAllLinear} ? Json(names[0]) : Json(names);
  if (!names.empty()) return;
  lora["targets"] = {"q_proj", "v_proj"};
  keys.translation().note(
      "{}: without it hone adapts q_proj and v_proj, as peft does in most families",
      keys.name_of(modules));
}

}  // namespace hone::dialects
