// Another trainer's file and, after each NUL byte, a word of its command line.
#include "fuzz/target.h"
#include "hone/base/error.h"
#include "hone/config/load.h"
#include "hone/dialects/key_table.h"
#include "hone/dialects/load.h"

namespace hone::fuzz {
namespace {

void read_foreign(std::string_view input) {
  // These would read files outside the fuzzer's folder.
  for (const char* key :
       {"override_config_file", "base_config:", "base_config=", "extends", "data_template_path"}) {
    if (input.find(key) != std::string_view::npos) return;
  }
  const std::vector<std::string> parts = config::split(input, {"\0", 1});
  const fs::path file =
      dialects::is_dialect(parts[0]) ? fs::path(parts[0]) : write_input("foreign.yaml", parts[0]);
  for (const config::Config& run : dialects::load_all(file, std::span(parts).subspan(1)).runs) {
    try {
      config::load_resolved(write_input("resolved.yaml", config::to_yaml(run)));
    } catch (const InputError& error) {
      throw Error("the converted config is refused: {}", error.what());
    }
  }
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a long seed takes several lines.
std::vector<std::string> foreign_seeds() {
  using namespace std::string_literals;
  const std::string rows = "{data_processor: GptHDF5MapDataProcessor, data_dir: d, batch_size: 4}";
  return {
      "pax\0--exp=tasks.lm.params.lm_cloud.LmCloudSpmd2B\0--job_log_dir\0logs\0seed=1"s,
      "maxtext\0model_name=gemma3-4b\0ici_tensor_parallelism=2\0adamw_mask=[bias]\0steps=10"s,
      "maxtext\0train_rl\0model_name=qwen3-0.6b\0solution_end_token=}]\0rl.num_iterations=2"s,
      "maxtext\0train_dpo\0dpo.algo=orpo\0lora={enable_lora: true, lora_rank: 2, lora_alpha: 1}"s,
      "base_model: a/b\nlearning_rate: 1\nadapter: lora\nlora_r: 2\nlora_alpha: 2\n"
      "datasets: [{path: c/d, split: 'train[:5%]', type: {format: '{input}'}}]\n",
      "model_name_or_path: a/b\nstage: dpo\ndataset: c\nlora_target: a,b\n",
      "trl\0grpo\0--model_name_or_path=a/b\0--dataset_name=c/d\0--reward_funcs=e.f"s,
      "maxtext\0train_distill\0teacher_overrides.load_parameters_path=gs://a/0/items"s,
      "dataset_type: hf\nhf_path: a/b\nlr_schedule_type: wsd\neval_interval: 2\nbase_emb_dim: 64\n",
      "tunix\0grpo_main\0base_config.yaml\0dataset_name=gsm8k\0num_batches=20\0batch_size=1"s,
      "model_config:\n  model_id: google/gemma-2-2b-it\n  mesh: {shape: '(2,4)'}\n"
      "  lora_config: {rank: 2, alpha: 1, module_path: '.*einsum', weight_qtype: nf4}\n"
      "optimizer_config: {opt_type: lion, schedule_type: exponential_decay, init_value: 1,\n"
      "  transition_steps: 5, decay_rate: 0.5}\n",
      "trainer:\n  init:\n    model: {name: gpt3, mup_base_hidden_size: 8, mup_base_filter_size: "
      "8}\n"
      "    optimizer: {AdamW: {lr: 1}}\n    loop: {max_steps: 9, eval_frequency: 0.5}\n"
      "    sparsity: {algorithm: rigl, sparsity: 0.5, update: {freq: 2, stop: 8}}\n"
      "    schedulers:\n    - SequentialLR: {schedulers: [{ConstantLR: {learning_rate: 1, "
      "total_iters: 2}},\n        {OneCycleLR: {initial_learning_rate: 1, max_lr: 2}}]}\n"
      "  fit: {train_dataloader: &a " +
          rows + ", val_dataloader: *a}\n",
      "model: {position_embedding_type: rotary}\nrunconfig: {max_steps: 4}\ntrain_input: " + rows +
          "\noptimizer: {optimizer_type: sgd, learning_rate: [{scheduler: Linear, total_iters: 2,\n"
          "  initial_learning_rate: 0, end_learning_rate: 1}]}\n",
  };
}
// NOLINTEND(bugprone-suspicious-missing-comma)

std::string foreign_words() {
  std::string words = "-1 0 1e12 0.5 true None null [] {} ";
  for (const char* dialect :
       {"tunix", "maxtext", "cerebras", "pax", "axolotl", "llamafactory", "trl", "transformers"}) {
    for (const auto& table : dialects::key_tables(dialect)) {
      words += table.name.substr(table.name.rfind(' ') + 1) + ' ';
      for (const auto& [key, known] : table.keys) {
        if (known.fate == dialects::Fate::kHonoured && key.size() < 60) words += key + ' ';
      }
    }
  }
  return words;
}

const bool kDialects = declare({read_foreign, foreign_seeds, foreign_words});

}  // namespace
}  // namespace hone::fuzz
