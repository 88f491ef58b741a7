#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/config/yaml.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects::tunix {
namespace {

constexpr const char* kBaseFile = "base_config.yaml";
constexpr const char* kAgenticFile = "base_agentic_config.yaml";

// What the packaged file decides of a run.
constexpr const char* kBase = R"yaml(
model_config: &model
  {model_name: llama-3.1-8b, model_source: huggingface, model_id: meta-llama/Llama-3.1-8B,
   model_path: "", rng_seed: 0, model_display: false, lora_config: {},
   mesh: {shape: "(2,2)", axis_names: "('fsdp','tp')"}}
actor_model_config: *model
reference_model_config: *model
rollout_model_config: *model
tokenizer_config: {tokenizer_path: meta-llama/Llama-3.1-8B, add_bos: true, add_eos: true}
data_source: tfds
data_directory: ""
apply_chat_template_to_dataset: true
dataset_name: Helsinki-NLP/opus-100
batch_size: 16
max_target_length: 256
num_train_epochs: 1
train_fraction: 1.0
num_batches: 0
optimizer_config: &optimizer
  {opt_type: adamw, learning_rate: 1e-5, schedule_type: warmup_cosine_decay_schedule, init_value: 0,
   peak_value: 3e-5, end_value: 0, warmup_steps: 5, decay_steps: 10, b1: 0.9, b2: 0.99,
   weight_decay: 0.1, max_grad_norm: 0.1}
training_config: &training
  {eval_every_n_steps: 2, max_steps: 10, gradient_accumulation_steps: 1,
   checkpoint_root_directory: /tmp/ckpts,
   checkpointing_options: {max_to_keep: 1, save_interval_steps: 180}}
rl_training_config: {<<: *training, actor_optimizer_config: *optimizer}
grpo_config: {num_generations: 2, num_iterations: 1, beta: 0.08, epsilon: 0.2}
ppo_config: {num_iterations: 1, gae_lambda: 0.95, gamma: 1.0, beta: 0.08, epsilon: 0.2}
rollout_config:
  {total_generation_steps: 768, max_prompt_length: 256, temperature: 0.9, top_p: 1.0, top_k: 50}
verl_compatible: false
reward_functions: [tunix/cli/reward_fn/gsm8k.py]
)yaml";

// Where the packaged file for agents differs from it.
constexpr const char* kAgentic = "{data_source: '', apply_chat_template_to_dataset: false}";

void weaken(Node& node) {
  node.strength = -1;
  std::ranges::for_each(node.children, weaken);
}

bool is_whole_base(const Node& file) {
  return std::ranges::all_of(
      Names{"model_config", "tokenizer_config", "dataset_name", "batch_size", "optimizer_config",
            "training_config", "rl_training_config", "reward_functions"},
      [&](const auto& key) { return file.find(key) != nullptr; });
}

// Some sections replace the base's whole.
void overlay(Node& base, Node pool) {
  const Names replacing = {"lora_config", "training_config", "optimizer_config",
                           "rl_training_config"};
  for (Node& key : pool.children) {
    Node* old = base.find(key.key);
    if (old == nullptr) {
      base.children.push_back(std::move(key));
    } else if (old->is_map() && key.is_map() && std::ranges::count(replacing, key.key) == 0) {
      overlay(*old, std::move(key));
    } else {
      *old = std::move(key);
    }
  }
}

void add_variables(Node& pool) {
  const KeyTable& table = *find_key_table("tunix", "the config");
  for (const Node& variable : read_variables("T_").children) {
    if (table.find(variable.key) == nullptr)
      variable.refuse("",
                      "the variable is no top-level key of Tunix; unset it, or correct its name");
    if (pool.find(variable.key) != nullptr)
      variable.refuse(variable.key,
                      "an argument or the override file sets this too; unset the variable");
    pool.children.push_back(variable);
  }
}

// Each takes from model_config what it lacks or holds at the base file's value.
void inherit(Node& config, const Node& base_model) {
  const Node* model = config.find("model_config");
  for (const char* role : {"actor_model_config", "critic_model_config", "reference_model_config",
                           "rollout_model_config"}) {
    Node* own = config.find(role);
    if (own == nullptr || !own->is_map() || model == nullptr) continue;
    for (const Node& key : model->children) {
      Node* held = own->find(key.key);
      const Node* usual = base_model.find(key.key);
      if (held == nullptr) {
        own->children.push_back(key);
      } else if (usual != nullptr && is_same_value(*held, *usual)) {
        *held = key;
      }
    }
  }
}

std::string guess_task(const Node& pool) {
  const auto has_any = [&](const Names& keys) {
    return std::ranges::any_of(keys, [&](const auto& key) { return pool.find(key) != nullptr; });
  };
  if (has_any({"ppo_config", "critic_model_config"})) return "ppo";
  const Node* data = pool.find("dataset_name");
  const bool reinforces = (data != nullptr && data->text.find("gsm8k") != std::string::npos) ||
                          has_any({"rl_training_config", "grpo_config", "rollout_config",
                                   "reward_functions", "actor_model_config", "training_mode"});
  return reinforces ? "grpo" : "sft";
}

// Gives its task.
std::optional<std::string> take_program(Names& words) {
  if (words.empty() || !words[0].ends_with("_main")) return std::nullopt;
  const std::string program = words[0];
  words.erase(words.begin());
  if (program == "peft_main") return "sft";
  if (program == "grpo_main" || program == "ppo_main") return program.substr(0, program.find('_'));
  throw InputError("hone tunix: `{:.60}` is not supported; use peft_main, grpo_main or ppo_main",
                   program);
}

}  // namespace

Layered merge_layers(Translation& translation) {
  Names words = translation.words();
  const std::optional<std::string> task = take_program(words);
  if (words.empty() || words[0].find('=') != std::string::npos)
    throw InputError("hone tunix: name the base file first, as in `hone tunix peft_main {}`",
                     kBaseFile);
  const fs::path file = expand_home(words[0]);
  std::error_code ignored;
  const bool is_present = fs::exists(file, ignored);
  if (file == kBaseFile && is_present)
    translation.note(
        "{0} means the packaged file, as in Tunix; for the one in this folder write ./{0}",
        kBaseFile);

  Node base = parse_yaml_value(kBase, kBaseFile, "");
  Node pool{Node::Form::kMap};
  if (file.filename() == kAgenticFile && !is_present) {
    base.merge(parse_yaml_value(kAgentic, kAgenticFile, ""));
  } else if (file != kBaseFile && (is_present || file.filename() != kBaseFile)) {
    Node content = read_map(file);
    // Part of a config can only be meant to go on top of the base.
    (is_whole_base(content) ? base : pool) = std::move(content);
  }
  weaken(base);
  const std::string file_key = "override_config_file=";
  const auto others = std::ranges::stable_partition(
      words.begin() + 1, words.end(), [&](const auto& word) { return word.starts_with(file_key); });
  if (others.begin() - words.begin() > 2)
    throw InputError("command line: {} is given twice; keep one", file_key);
  for (size_t i = 1; i < words.size(); ++i) {
    pool.merge(words[i].starts_with(file_key)
                   ? read_map(expand_home(words[i].substr(file_key.size())))
                   : parse_argument(words[i]));
  }
  add_variables(pool);

  Layered layered{base, task.value_or(guess_task(pool))};
  overlay(layered.config, std::move(pool));
  inherit(layered.config, *base.find("model_config"));
  return layered;
}

}  // namespace hone::dialects::tunix
