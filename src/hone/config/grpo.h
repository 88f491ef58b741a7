#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Reward {
  std::string name;
  double weight = 1;
  std::optional<std::string> column;
  std::optional<std::string> pattern;
  bool ignore_case = false;
  int64_t target = 0;
  double timeout = 60;
  Auto<bool> as_messages;
  std::optional<std::string> token_variable;
  Names tags = {"<answer>", "</answer>"};

  static Names built_in() {
    return {"gsm8k", "gsm8k_verl", "math", "exact_match", "regex", "json", "length"};
  }
  bool is_http() const { return name.starts_with("http://") || name.starts_with("https://"); }
  bool is_python() const {
    return !is_http() && (name.ends_with(".py") || name.find(".py:") != std::string::npos);
  }
  // Without `:FUNCTION`.
  std::string python_file() const {
    return name.ends_with(".py") ? name : name.substr(0, name.rfind(':'));
  }

  void describe(Fields& field) {
    field("name", name,
          "`gsm8k`, `gsm8k_verl`, `math`, `exact_match`, `regex`, `json`, `length`, `FILE.py`, "
          "`FILE.py:FUNCTION` or a URL.")
        .path()
        .required()
        .shorthand();
    field("weight", weight, "A sample's reward is the weighted sum of these.");
    field("column", column, "Holds the right answer; by default it is detected.")
        .only_if(name.starts_with("gsm8k") || name == "math" || name == "exact_match",
                 "name is gsm8k, gsm8k_verl, math or exact_match");
    field("tags", tags, "The two texts between which the answer stands.")
        .only_if(name == "math", "name is math");
    field("pattern", pattern, "A regular expression; `exact_match` compares its last match.")
        .only_if(name == "regex" || name == "exact_match", "name is regex or exact_match");
    field("ignore_case", ignore_case, "Take capital and small ASCII letters as the same.")
        .only_if(name == "exact_match", "name is exact_match");
    field("target", target, "The number of tokens that scores 1.")
        .at_least(0)
        .only_if(name == "length", "name is length");
    field("timeout", timeout, "Seconds that one call may take.")
        .above(0)
        .at_most(86400)
        .only_if(is_python() || is_http(), "name is a Python file or a URL")
        .free_on_resume();
    field("as_messages", as_messages,
          "Pass lists of messages, not text; `auto` does if the row has one.")
        .only_if(is_python() || is_http(), "name is a Python file or a URL");
    field("token_variable", token_variable, "The environment variable with a bearer token.")
        .only_if(is_http(), "name is a URL");
  }

  void check(const Written& written) const;
};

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
