#pragma once

#include <span>

#include "hone/config/grpo.h"
#include "hone/ops/tensor.h"

// The arithmetic of GRPO (Shao et al., 2024) and its variants, as TRL computes it.
namespace hone::tasks {

struct GroupStanding {
  std::vector<double> advantages;  // 0 for a sample to which no reward applies.
  double deviation = 0;            // Of the rewards; exactly 0 if they are equal.
};

GroupStanding compare_rewards(const config::Grpo& keys,
                              std::span<const std::optional<double>> rewards);

// Each is [predictions] of fp64.
struct TokenTerms {
  Tensor policy;     // Log-probabilities.
  Tensor old;        // When it was sampled.
  Tensor reference;  // Undefined unless the loss has a KL.
  Tensor advantage;
  // Gives each token its sample's mean or sum, as the ratio needs.
  std::function<Tensor(const Tensor&)> over_sample;
};

// Likewise.
struct TokenLoss {
  Tensor loss;
  Tensor kl;
  Tensor is_clipped;
};

// PPO's, without a KL. GRPO's begins with it.
TokenLoss clipped_loss(const config::Reinforcement& keys, const Tensor& log_ratio,
                       const Tensor& advantage);
TokenLoss token_loss(const config::Grpo& keys, const TokenTerms& terms);

// The estimate of the KL at each token, from its two log-probabilities.
Tensor kl_estimate(const config::Reinforcement& keys, const Tensor& policy,
                   const Tensor& reference);

// What a sample's summed loss is divided by.
double loss_divisor(const config::Grpo& keys, int64_t own_tokens, int64_t all_tokens,
                    int64_t samples);

}  // namespace hone::tasks
