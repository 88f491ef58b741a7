#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects {
namespace tunix {
namespace {

constexpr int64_t kGsm8kRows = 7473;

// The prompts are Tunix's to the letter, since a model that was tuned on one expects it.
constexpr const char* kTranslationPrompt =
    "{% if translation or src %}Translate this into French:\n"
    "{{ translation.en if translation else src }}\n{% endif %}";
constexpr const char* kTranslation = "{{ translation.fr if translation else dst }}";
constexpr const char* kMathInstruction =
    "You are given a problem. Think about the problem and provide your reasoning. Place it between "
    "<reasoning> and </reasoning>. Then, provide the final answer (i.e., just one numerical value) "
    "between <answer> and </answer>.";
constexpr const char* kMathAnswer =
    "{% if answer is string and '####' in answer %}"
    "{{ answer.split('####')[1].strip().replace(',', '') }}{% endif %}";

// The items of a Python tuple in a string, or of a list.
Names tuple_of(const Section& mesh, const char* key) {
  if (mesh.get(key).is_list()) return mesh.texts(key);
  std::string text = mesh.text(key);
  std::erase_if(text,
                [](char c) { return std::string_view("()'\" ").find(c) != std::string::npos; });
  Names items = split(text, ",");
  if (items.back().empty()) items.pop_back();
  return items;
}

MeshSizes read_mesh(const Section& model) {
  const Section mesh = model.section("mesh", "mesh");
  const Names sizes = tuple_of(mesh, "shape");
  const Names axes = tuple_of(mesh, "axis_names");
  if (sizes.size() != axes.size())
    mesh.refuse("shape",
                "give a size for each of axis_names, as in \"(2,2)\" and \"('fsdp','tp')\"");
  MeshSizes all;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto size = string_node(sizes[i]).to_integer();
    if (!(size >= 1) || *size > (1 << 20) / all.size())
      mesh.refuse("shape", "use whole numbers from 1, as in \"(2,2)\"");
    all.along(axes[i]) *= *size;
  }
  return all;
}

void add_outputs(const Section& training, const Section& model, Json& config) {
  if (!training.has("checkpoint_root_directory") && !model.has("model_name"))
    model.refuse("model_name", "missing; it names the run's folder, so give one");
  const std::string folder = training.has("checkpoint_root_directory")
                                 ? training.text("checkpoint_root_directory")
                                 : "runs/" + fs::path(model.text("model_name")).filename().string();
  config["output_dir"] = folder;
  const Section saving = training.section("checkpointing_options", "checkpointing_options");
  if (saving.has("save_interval_steps"))
    config["checkpoint"]["every"] = saving.integer("save_interval_steps");
  if (saving.has("max_to_keep")) config["checkpoint"]["keep"] = saving.integer("max_to_keep");
  const Section logging = training.section("metrics_logging_options", "metrics_logging_options");
  if (!logging.has("log_dir") || logging.get("log_dir").strength < 0) return;
  // Runs may share log_dir, so each has a folder in it.
  const fs::path run =
      fs::absolute(training.translation().output_dir_or(folder)).lexically_normal();
  const std::string name = logging.has("run_name")
                               ? logging.text("run_name")
                               : (run.has_filename() ? run : run.parent_path()).filename().string();
  const fs::path copy = fs::absolute(expand_home(logging.text("log_dir"))) / name;
  config["loggers"] = {"progress", {{"name", "tensorboard"}, {"copy", copy.string()}}};
}

void add_translations(const Section& keys, Json& data) {
  Translation& translation = keys.translation();
  if (translation.overridden("data.train") != nullptr) return;
  if (keys.word("dataset_name", {"helsinki-nlp/opus-100", "mtnt/en-fr"}) != "mtnt/en-fr") {
    const std::string source = "hf://datasets/Helsinki-NLP/opus-100?subset=en-fr";
    data.update({{"train", source}, {"eval", source + "&split=validation"}});
    return;
  }
  data.update({{"train", "MTNT/train/train.en-fr.tsv"}, {"eval", "MTNT/valid/valid.en-fr.tsv"}});
  translation.note(
      "dataset_name: hone cannot read TFDS's files; unpack MTNT.1.1.tar.gz of the MTNT project "
      "here "
      "and name the columns with `sed -i '1i id\\tsrc\\tdst' MTNT/*/*.en-fr.tsv`, or set "
      "data.train "
      "to rows of `src` and `dst`");
}

void convert_sft(const Section& keys, Json& config) {
  const Section model = keys.section("model_config", "model_config");
  const Section training = keys.section("training_config", "training_config");
  const Section tokenizer = keys.section("tokenizer_config", "tokenizer_config");
  config["task"] = "sft";
  add_model(model, model, tokenizer, config);
  add_outputs(training, model, config);
  config["mesh"] = keys.translation().mesh_for(read_mesh(model));
  const char* parts = "gradient_accumulation_steps";
  Json data = {
      {"derive", {{"prompt", kTranslationPrompt}, {"completion", kTranslation}}},
      {"tokenize_apart", true},
      {"max_length", keys.integer("max_target_length", 2)},
      {"overlong", "drop"},
      {"batch_size",
       keys.integer("batch_size", 1) *
           (training.has(parts) ? std::min<int64_t>(training.integer(parts, 1), 1 << 20) : 1)},
      {"shuffle", false},
      {"drop_last", true}};
  add_translations(keys, data);
  config["data"] = data;
  Json& train = config["train"];
  if (training.has("max_steps")) train["steps"] = training.integer("max_steps", 1);
  if (keys.has("num_train_epochs"))
    train[training.has("max_steps") ? "max_epochs" : "epochs"] =
        keys.integer("num_train_epochs", 1);
  const int64_t every = training.integer("eval_every_n_steps");
  if (data.contains("eval") || keys.translation().overridden("data.eval") != nullptr)
    train["eval_every"] = every;
  add_optimizer(keys.translation(), keys.get("optimizer_config"), "optimizer_config", config);
  for (const char* key : {"add_bos", "add_eos"})
    tokenizer.list_idle(key, "peft_main adds its own BOS and EOS");
  for (const char* key : {"actor_model_config", "reference_model_config", "rollout_model_config",
                          "rl_training_config", "grpo_config", "rollout_config", "reward_functions",
                          "verl_compatible", "data_source", "data_directory",
                          "apply_chat_template_to_dataset", "train_fraction", "num_batches"}) {
    if (keys.get(key).strength >= 0) keys.list_idle(key, "only grpo_main reads it");
  }
}

// The number of its rows, if that is known without reading them.
std::optional<int64_t> add_prompts(const Section& keys, Json& data) {
  const std::string source = keys.word("data_source", {"tfds", "huggingface", "local"});
  const std::string name = keys.text("dataset_name");
  const bool is_replaced = keys.translation().overridden("data.train") != nullptr;
  if (source == "local") {
    data["train"] = keys.text("data_directory");
  } else if (source == "huggingface" && name != "gsm8k") {
    const Names parts = split(name, ":");
    data["train"] = "hf://datasets/" + parts[0] + (parts.size() > 1 ? "?subset=" + parts[1] : "");
  } else if (!is_replaced) {
    keys.word("dataset_name", {"gsm8k"});
    data["train"] = "hf://datasets/openai/gsm8k?subset=main";
  }
  if (keys.flag("apply_chat_template_to_dataset") && !keys.flag("verl_compatible")) {
    data["derive"] = {{"answer", kMathAnswer}};
    if (source == "tfds") {
      data["derive"]["prompt"] = fmt::format(
          "{{% if question %}}<start_of_turn>user\n{}\n\n{{{{ question "
          "}}}}<end_of_turn>\n<start_of_turn>model{{% endif %}}",
          kMathInstruction);
    } else {
      data.update({{"chat", true}, {"system", kMathInstruction}});
    }
  }
  return source != "local" && name.find("gsm8k") != std::string::npos ? std::optional(kGsm8kRows)
                                                                      : std::nullopt;
}

int64_t count_rollouts(const Section& keys, const Section& training, std::optional<int64_t> rows,
                       Json& data) {
  const int64_t size = keys.integer("batch_size", 1);
  const double stated_fraction = keys.has("train_fraction") ? keys.number("train_fraction") : 0;
  const double fraction = stated_fraction > 0 && stated_fraction <= 1 ? stated_fraction : 0.8;
  const int64_t stated = training.has("max_steps") ? training.integer("max_steps") : 0;
  int64_t batches = keys.has("num_batches") ? keys.integer("num_batches") : 0;
  if (batches == 0 && !rows) {
    if (stated == 0 || fraction < 1)
      keys.refuse("num_batches",
                  "hone does not count this data's rows before it plans; give their number");
    return stated;
  }
  if (batches == 0) batches = *rows / size;
  data["max_rows"] = std::max<int64_t>(
      std::min(static_cast<double>(batches) * size, static_cast<double>(rows.value_or(1L << 40))) *
          fraction,
      1);
  const double epochs =
      keys.has("num_train_epochs") ? std::max(keys.number("num_train_epochs"), 1.0) : 1;
  const auto most = static_cast<int64_t>(std::min(batches * epochs * fraction, 0x1p40));
  if (stated > most || most == 0) {
    training.refuse("max_steps",
                    fmt::format("is more than the {} steps that num_batches, num_train_epochs and "
                                "train_fraction give; lower it",
                                most));
  }
  return stated > 0 ? stated : most;
}

// Tunix's own reward files are built in.
Json read_rewards(const Section& keys) {
  Json rewards = Json::array();
  for (std::string name : keys.texts("reward_functions")) {
    if (!name.ends_with(".py")) {
      std::ranges::replace(name, '.', '/');
      name += ".py";
    }
    const std::string stem = fs::path(name).stem().string();
    if (name.find("cli/reward_fn/") != std::string::npos &&
        (stem == "gsm8k" || stem == "gsm8k_verl")) {
      rewards.push_back(stem);
    } else {
      rewards.push_back({{"name", keys.flag("verl_compatible") ? name + ":compute_score" : name},
                         {"as_messages", false}});
    }
  }
  return rewards;
}

Json read_objective(const Section& keys, const Section& rollout) {
  const Section grpo = keys.section("grpo_config", "grpo_config");
  const std::map<std::string, std::string> averages = {{"sequence-mean-token-mean", "sequence"},
                                                       {"token-mean", "token"},
                                                       {"sequence-mean-token-scale", "constant"}};
  const auto modes = std::views::keys(averages);
  const char* length =
      rollout.has("max_tokens_to_generate") ? "max_tokens_to_generate" : "total_generation_steps";
  Json native = {
      {"rewards", read_rewards(keys)},
      {"num_generations", grpo.integer("num_generations", 2)},
      {"num_iterations", grpo.integer("num_iterations", 1)},
      {"beta", grpo.has("beta") ? grpo.number("beta") : 0},
      {"epsilon", grpo.number("epsilon")},
      {"average", averages.at(grpo.word("loss_agg_mode", {modes.begin(), modes.end()}))},
      {"kl", grpo.word("kl_loss_mode", {"kl", "low_var_kl"}) == "kl" ? "plain" : "low_variance"},
      {"advantage_eps", 1e-6},
      {"max_new_tokens", rollout.integer(length, 1)},
      {"temperature", rollout.number("temperature")},
      {"top_k", rollout.has("top_k") ? std::max<int64_t>(rollout.integer("top_k", -1), 0) : 0},
      {"top_p", rollout.has("top_p") ? rollout.number("top_p") : 1}};
  if (grpo.has("epsilon_high")) native["epsilon_high"] = grpo.number("epsilon_high");
  // They are ids of the model's own tokenizer.
  if (rollout.has("eos_tokens") && keys.translation().overridden("model.source") == nullptr &&
      keys.translation().overridden("tokenizer.source") == nullptr) {
    native["stop_ids"] = json_of(rollout.get("eos_tokens"));
  }
  return native;
}

void convert_grpo(const Section& keys, Json& config) {
  Translation& translation = keys.translation();
  keys.section("model_config", "model_config");
  const Section actor = keys.section("actor_model_config", "model_config");
  const Section reference = keys.section("reference_model_config", "model_config");
  const Section training = keys.section("rl_training_config", "training_config");
  const Section tokenizer = keys.section("tokenizer_config", "tokenizer_config");
  const Section rollout = keys.section("rollout_config", "rollout_config");
  keys.section("rollout_model_config", "model_config")
      .list_idle("mesh", "all models share one mesh");
  if (actor.text("model_id") != reference.text("model_id"))
    actor.list_idle("model_id", "the actor starts as the reference model");
  config["task"] = "grpo";
  add_model(reference, actor, tokenizer, config);
  if (!tokenizer.flag("add_bos")) config["tokenizer"]["add_bos"] = false;
  add_outputs(training, reference, config);
  config["mesh"] = translation.mesh_for(read_mesh(actor));

  const int64_t size = keys.integer("batch_size", 1);
  if (training.has("gradient_accumulation_steps") &&
      training.integer("gradient_accumulation_steps") != 1)
    training.refuse("gradient_accumulation_steps",
                    "GRPO has mini_batch_size for this; remove the key");
  if (training.has("mini_batch_size") && training.integer("mini_batch_size") != size)
    training.refuse("mini_batch_size",
                    "hone takes one step on all of a rollout; make it equal to batch_size");
  Json data = {{"batch_size", size},
               {"max_length", rollout.integer("max_prompt_length", 1) + 1},
               {"seed", 42}};
  const int64_t rollouts = count_rollouts(keys, training, add_prompts(keys, data), data);
  config["data"] = data;
  config["grpo"] = read_objective(keys, rollout);
  config["train"]["steps"] = rollouts;
  training.integer("eval_every_n_steps");
  training.list_idle("eval_every_n_steps", "grpo_main has no evaluation data");

  Node optimizer = training.get("actor_optimizer_config");
  for (const auto& [key, steps] :
       {std::pair{"decay_steps", 1.0 * rollouts}, {"warmup_steps", 0.1 * rollouts}}) {
    const Node* given = optimizer.find(key);
    if (!optimizer.is_map() || (given != nullptr && !given->is_null() && given->to_number() != 0))
      continue;
    const std::string_view name = key;
    std::erase_if(optimizer.children, [&](const Node& child) { return child.key == name; });
    optimizer.add(key, number_node(steps));
    optimizer.children.back().strength = -1;
  }
  add_optimizer(translation, optimizer, training.name_of("actor_optimizer_config"), config);
  for (const char* key : {"optimizer_config", "training_config", "max_target_length"}) {
    if (keys.get(key).strength >= 0) keys.list_idle(key, "only peft_main reads it");
  }
}

}  // namespace
}  // namespace tunix

void translate_tunix(Translation& translation) {
  const auto [merged, is_grpo] = tunix::merge_layers(translation);
  const Section keys(translation, merged, "", "the config");
  Json config;
  is_grpo ? tunix::convert_grpo(keys, config) : tunix::convert_sft(keys, config);
  translation.add_run(config, keys.origin());
}

}  // namespace hone::dialects
