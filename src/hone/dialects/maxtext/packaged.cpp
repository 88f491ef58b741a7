// What MaxText's package holds for post-training.

#include <array>

#include "hone/base/strings.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {
namespace {

// Each has only the keys that differ from the tables' defaults.
constexpr auto kFiles = std::to_array<std::pair<std::string_view, const char*>>({
    {"sft.yml", R"({use_sft: true, sft_train_on_completion_only: true, learning_rate: 2e-5,
        dataset_type: hf, hf_path: HuggingFaceH4/ultrachat_200k, train_split: train_sft,
        hf_eval_split: test_sft, train_data_columns: [messages]})"},
    {"dpo.yml", R"({use_dpo: true, model_name: qwen3-0.6b, tokenizer_path: assets/qwen3-tokenizer,
        steps: 10, per_device_batch_size: 2, max_target_length: 512, packing: false,
        eval_interval: 5, eval_steps: 2, learning_rate: 5e-7, gradient_clipping_threshold: 10,
        dataset_type: hf, hf_path: Anthropic/hh-rlhf, hf_eval_split: test,
        train_data_columns: [chosen, rejected]})"},
    {"distillation.yml", R"({student_overrides: {model_name: llama3.1-8b},
        teacher_overrides: {model_name: llama3.1-8b}, tokenizer_path: meta-llama/Llama-3.1-8B,
        steps: 200000, checkpoint_period: 2000, per_device_batch_size: 2, learning_rate: 2e-4,
        dataset_type: hf, hf_path: OptimalScale/ClimbMix})"},
    {"rl.yml", R"({rl: {num_generations: 2}, convert_checkpoint_if_possible: true,
        data_shuffle_seed: 42, eval_interval: 10, learning_rate: 3e-6, adam_b2: 0.99,
        gradient_clipping_threshold: 0.1, max_target_length: 1024, checkpoint_period: 50,
        max_num_checkpoints_to_keep: 10})"},
});

// An owner, and then pairs of MaxText's name and the model's.
constexpr std::array<std::string_view, 7> kHubIds = {
    "allenai olmo3-7b Olmo-3-7B-Instruct olmo3-7b-pt Olmo-3-1025-7B olmo3-32b Olmo-3-32B-Think",
    "deepseek-ai deepseek2-16b DeepSeek-V2-Lite deepseek3-671b DeepSeek-V3",
    "google gemma2-2b gemma-2-2b gemma2-9b gemma-2-9b gemma2-27b gemma-2-27b "
    "gemma3-4b gemma-3-4b-it gemma3-12b gemma-3-12b-it gemma3-27b gemma-3-27b-it "
    "gemma4-26b gemma-4-26b-a4b-it gemma4-31b gemma-4-31b-it gemma4-e2b gemma-4-E2B-it "
    "gemma4-e4b gemma-4-E4B-it",
    "meta-llama llama3.1-8b Llama-3.1-8B llama3.1-70b Llama-3.1-70B llama3.1-405b Llama-3.1-405B "
    "llama3.1-8b-Instruct Llama-3.1-8B-Instruct llama3.1-70b-Instruct Llama-3.1-70B-Instruct",
    "mistralai mistral-7b Mistral-7B-v0.1 mixtral-8x7b Mixtral-8x7B-Instruct-v0.1 "
    "mixtral-8x22b Mixtral-8x22B-Instruct-v0.1",
    "Qwen qwen2.5-1.5b Qwen2.5-1.5B-Instruct qwen2.5-7b Qwen2.5-7B-Instruct "
    "qwen2.5-14b Qwen2.5-14B-Instruct qwen3-0.6b Qwen3-0.6B qwen3-4b Qwen3-4B "
    "qwen3-4b-thinking-2507 Qwen3-4B-Thinking-2507 qwen3-8b Qwen3-8B qwen3-14b Qwen3-14B "
    "qwen3-32b Qwen3-32B qwen3-30b-a3b Qwen3-30B-A3B-Thinking-2507 "
    "qwen3-30b-a3b-base Qwen3-30B-A3B-Base qwen3-235b-a22b Qwen3-235B-A22B-Thinking-2507 "
    "qwen3-480b-a35b Qwen3-Coder-480B-A35B-Instruct qwen3-next-80b-a3b Qwen3-Next-80B-A3B-Instruct "
    "qwen3.5-35b-a3b Qwen3.5-35B-A3B qwen3.5-397b-a17b Qwen3.5-397B-A17B",
    "unsloth gpt-oss-20b gpt-oss-20b-BF16 gpt-oss-120b gpt-oss-120b-BF16"};

}  // namespace

const char* packaged_file(const fs::path& file) {
  if (file.parent_path().filename() != "post_train") return nullptr;
  for (const auto& [name, text] : kFiles) {
    if (file.filename() == name) return text;
  }
  return nullptr;
}

std::string hub_id_of(const std::string& name) {
  for (const std::string_view row : kHubIds) {
    const Names words = split(row, " ");
    for (size_t i = 1; i + 1 < words.size(); i += 2) {
      if (words[i] == name) return words[0] + "/" + words[i + 1];
    }
  }
  return "";
}

}  // namespace hone::dialects::maxtext
