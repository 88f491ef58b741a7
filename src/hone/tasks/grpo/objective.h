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
  Tensor reference;  // Undefined if beta is 0.
  Tensor advantage;
  std::function<Tensor(const Tensor&)> mean_of_sample;  // Gives each token its sample's mean.
};

// Likewise.
struct TokenLoss {
  Tensor loss;
  Tensor kl;
  Tensor is_clipped;
};

TokenLoss token_loss(const config::Grpo& keys, const TokenTerms& terms);

// What a sample's summed loss is divided by.
double loss_divisor(const config::Grpo& keys, int64_t own_tokens, int64_t all_tokens,
                    int64_t samples);

}  // namespace hone::tasks
