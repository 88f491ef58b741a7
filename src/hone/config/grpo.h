#pragma once

#include "hone/config/reward.h"

namespace hone::config {

struct Grpo {
  std::string variant = "grpo";
  std::vector<Reward> rewards;
  std::string python = "python3";

  int64_t num_generations = 8;
  int64_t max_new_tokens = 128;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  std::vector<std::string> stop;
  Auto<int64_t> max_sequences;

  int64_t num_iterations = 1;
  double beta = 0.04;
  double epsilon = 0.2;
  Auto<double> epsilon_high;
  std::string average = "sequence";
  std::string ratio = "token";
  std::string kl = "low_variance";
  bool kl_times_ratio = false;
  bool scale_rewards = true;
  double advantage_eps = 1e-4;
  bool mask_truncated = false;

  Auto<int64_t> eval_samples;
  Auto<double> pass_reward;
  std::vector<int64_t> stop_ids;

  void describe(Fields& field) {
    field("variant", variant, "Sets the keys below that its paper changes, unless they are given.")
        .choices({"grpo", "dr_grpo", "dapo", "gspo"})
        .known_as({"loss_type"});
    field("rewards", rewards, "What scores a sample.")
        .known_as({"reward_funcs", "reward_functions"});
    field("python", python, "The interpreter for reward files.").path().free_on_resume();
    field("num_generations", num_generations, "Samples of each prompt, which are compared.")
        .at_least(2)
        .at_most(4096);
    field("max_new_tokens", max_new_tokens, "The longest sample.")
        .at_least(1)
        .at_most(1 << 20)
        .known_as({"max_completion_length", "max_tokens"});
    field("temperature", temperature, "Of sampling, and of every log-probability.").at_least(1e-3);
    field("top_k", top_k, "Sample among this many tokens; 0 is all.").at_least(0);
    field("top_p", top_p, "Sample within this share of the probability.").above(0).at_most(1);
    field("stop", stop, "Texts that end a sample, and stay in it.").known_as({"stop_strings"});
    field("stop_ids", stop_ids, "Tokens that end a sample, in place of the model's own.")
        .at_least(0)
        .at_most(1 << 30);
    field("max_sequences", max_sequences, "The most samples generated at once.")
        .at_least(1)
        .at_most(4096)
        .free_on_resume();
    field("num_iterations", num_iterations, "Steps taken on each rollout.").at_least(1);
    field("beta", beta, "The weight of the KL penalty; with 0 there is no reference model.")
        .at_least(0);
    field("epsilon", epsilon, "The ratio of probabilities is clipped at 1 - this.")
        .at_least(0)
        .known_as({"epsilon_low"});
    field("epsilon_high", epsilon_high, "And at 1 + this; `auto` is `epsilon`.").at_least(0);
    field("average", average,
          "Over each sample and then the samples, over all tokens, or by a fixed count.")
        .choices({"sequence", "token", "constant"})
        .known_as({"loss_agg_mode"});
    field("ratio", ratio, "Each token's own, or the geometric mean over its sample.")
        .choices({"token", "sequence"})
        .known_as({"importance_sampling_level"});
    field("kl", kl, "With d = log reference - log policy: exp(d) - d - 1, or -d.")
        .choices({"low_variance", "plain"})
        .known_as({"kl_loss_mode"});
    field("kl_times_ratio", kl_times_ratio, "Weigh each token's KL by its ratio of probabilities.")
        .known_as({"use_bias_correction_kl"});
    field("scale_rewards", scale_rewards, "Divide advantages by their group's standard deviation.");
    field("advantage_eps", advantage_eps, "Added to that deviation.").above(0);
    field("mask_truncated", mask_truncated, "Learn nothing from samples that were cut off.")
        .known_as({"mask_truncated_completions"});
    field("eval_samples", eval_samples, "The k of pass@k; `auto` is `num_generations`.")
        .at_least(1)
        .at_most(4096)
        .free_on_resume()
        .known_as({"num_generations_eval"});
    field("pass_reward", pass_reward, "A sample passes from this reward on; `auto` is full marks.")
        .free_on_resume();
  }

  void check(const Written& written);
};

}  // namespace hone::config
