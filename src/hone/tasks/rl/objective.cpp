#include "hone/tasks/rl/objective.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hone::tasks {

namespace {

// Beyond this an exponential would overflow the gradients, long after the run has gone wrong.
constexpr double kLargestLogRatio = 20;

// CISPO's (MiniMax, 2025): every token keeps its gradient, under a weight that is capped.
TokenLoss weighted_loss(const config::Grpo& keys, const Tensor& log_ratio,
                        const TokenTerms& terms) {
  const double upper = 1 + keys.epsilon_high.value_or(keys.epsilon);
  const Tensor ratio = log_ratio.detach().clamp_max(kLargestLogRatio).exp();
  return {ratio.clamp_max(upper).mul(terms.advantage.neg()).mul(terms.policy),
          ratio.new_zeros(ratio.sizes()), terms.advantage.gt(0).logical_and(ratio.gt(upper))};
}

}  // namespace

Tensor kl_estimate(const config::Reinforcement& keys, const Tensor& policy,
                   const Tensor& reference) {
  const Tensor gap = reference.sub(policy);
  if (keys.kl == "plain") return gap.neg();
  if (keys.kl == "squared") return gap.square().div(2);
  const Tensor bounded = gap.clamp_max(kLargestLogRatio);
  return bounded.expm1().sub(bounded);
}

GroupStanding compare_rewards(const config::Grpo& keys,
                              std::span<const std::optional<double>> rewards) {
  GroupStanding standing{std::vector<double>(rewards.size())};
  std::vector<double> given;
  for (const std::optional<double>& reward : rewards) {
    if (reward) given.push_back(*reward);
  }
  // The mean of equal numbers may round to another.
  if (std::ranges::adjacent_find(given, std::not_equal_to()) == given.end()) return standing;
  const double mean = std::accumulate(given.begin(), given.end(), 0.0) / std::ssize(given);
  double squares = 0;
  for (const double reward : given) squares += (reward - mean) * (reward - mean);
  standing.deviation = std::sqrt(squares / (std::ssize(given) - 1));
  double unit = keys.scale_rewards ? standing.deviation + keys.advantage_eps : 1;
  // A reward's lead on the others' mean is n / (n - 1) of that on the mean of all.
  if (keys.baseline == "leave_one_out") unit *= 1 - 1.0 / std::ssize(given);
  for (size_t i = 0; i < rewards.size(); ++i)
    standing.advantages[i] = (rewards[i].value_or(mean) - mean) / unit;
  return standing;
}

TokenLoss clipped_loss(const config::Reinforcement& keys, const Tensor& log_ratio,
                       const Tensor& advantage) {
  const Tensor ratio = log_ratio.clamp_max(kLargestLogRatio).exp();
  // Of the clipped and the plain objective the worse one counts, so only one bound can bind.
  const double upper = 1 + keys.epsilon_high.value_or(keys.epsilon);
  const double lower = 1 - keys.epsilon;
  const Tensor is_above = advantage.gt(0).logical_and(ratio.gt(upper));
  const Tensor is_below = advantage.lt(0).logical_and(ratio.lt(lower));
  return {ratio.masked_fill(is_above, upper).masked_fill(is_below, lower).mul(advantage.neg()),
          ratio.new_zeros(ratio.sizes()), is_above.logical_or(is_below)};
}

TokenLoss token_loss(const config::Grpo& keys, const TokenTerms& terms) {
  const Tensor change = terms.policy.sub(terms.old);
  const Tensor log_ratio = keys.ratio == "token" ? change : terms.over_sample(change);
  TokenLoss result = keys.clip == "weight" ? weighted_loss(keys, log_ratio, terms)
                                           : clipped_loss(keys, log_ratio, terms.advantage);
  if (!terms.reference.defined()) return result;

  result.kl = kl_estimate(keys, terms.policy, terms.reference);
  if (keys.kl_times_ratio) result.kl = result.kl.mul(change.clamp_max(kLargestLogRatio).exp());
  result.loss = result.loss.add(result.kl, keys.beta);
  return result;
}

double loss_divisor(const config::Grpo& keys, int64_t own_tokens, int64_t all_tokens,
                    int64_t samples) {
  if (keys.average == "token") return all_tokens;
  return static_cast<double>(samples) *
         (keys.average == "sequence" ? own_tokens : keys.max_new_tokens);
}

}  // namespace hone::tasks
