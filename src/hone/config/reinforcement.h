#pragma once

#include "hone/config/environment.h"
#include "hone/config/reward.h"

namespace hone::config {

// The keys that GRPO and PPO share: how samples are made and scored, and how far a step may go.
struct Reinforcement {
  std::vector<Reward> rewards;
  std::string python = "python3";

  int64_t num_generations = 8;
  int64_t max_new_tokens = 128;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  std::vector<std::string> stop;
  std::vector<int64_t> stop_ids;
  Auto<int64_t> max_sequences;
  bool gather_weights = true;

  Names tools;
  std::optional<Environment> environment;
  int64_t max_turns = 8;
  double tool_timeout = 30;
  int64_t tool_workers = 8;
  int64_t max_result_bytes = 4096;
  double max_tool_failures = 0.95;

  int64_t num_iterations = 1;
  double beta = 0.04;
  double epsilon = 0.2;
  Auto<double> epsilon_high;
  std::string kl = "low_variance";
  double entropy_weight = 0;

  Auto<int64_t> eval_samples;
  Auto<double> pass_reward;

  bool has_turns() const { return !tools.empty() || environment; }

  // A prompt needs at least `fewest_samples`.
  void describe_shared(Fields& field, int64_t fewest_samples);
  void check_shared(const Written& written) const;
};

}  // namespace hone::config
