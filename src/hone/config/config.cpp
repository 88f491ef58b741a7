#include "hone/config/config.h"

#include <utility>

#include "hone/config/defaults.h"

namespace hone::config {

const Reinforcement* Config::reinforcement() const {
  if (task == "grpo" && grpo) return &*grpo;
  return task == "ppo" && ppo ? &*ppo : nullptr;
}

Reinforcement* Config::reinforcement() {
  return const_cast<Reinforcement*>(std::as_const(*this).reinforcement());
}

bool Config::has_reference() const {
  if (const Reinforcement* keys = reinforcement()) return keys->beta > 0;
  return task == "kto" || (task == "dpo" && dpo && dpo->needs_reference());
}

void Config::check(const Written& written) {
  if (!written.has("optimizer.learning_rate"))
    optimizer.learning_rate = default_learning_rate(*this);
  const Reinforcement* keys = reinforcement();
  if ((task == "grpo" || task == "ppo") &&
      (keys == nullptr || (keys->rewards.empty() && !keys->environment))) {
    written.refuse(task + ".rewards",
                   "missing; list what scores a sample, such as [gsm8k] or [rewards.py]");
  }
  if (ppo && ppo->critic_optimizer && !written.has("ppo.critic_optimizer.learning_rate"))
    ppo->critic_optimizer->learning_rate = optimizer.learning_rate;
  if (std::ranges::any_of(eval.metrics, &Reward::is_model))
    written.refuse("eval.metrics", "a model scores only the samples of GRPO and PPO; remove it");
  if (!eval.metrics.empty() && keys != nullptr && keys->has_turns()) {
    written.refuse("eval.metrics",
                   "these score single replies, without tools; list them as rewards with `weight: "
                   "0`, which every evaluation logs");
  }
  if (!eval.metrics.empty() && task == "reward")
    written.refuse("eval.metrics", "a reward model writes no answers to score; remove the key");
  if (optimizer.state_bits == 8 && !sparsity.empty())
    written.refuse("optimizer.state_bits", "sparsity needs 32; remove the key");
  if (task == "distill" && !distill)
    written.refuse("distill.teacher", "missing; name the model to learn from");
  if (task == "dpo" && !dpo) dpo.emplace();
  if (task == "kto" && !kto) kto.emplace();
  if (task == "reward" && !reward) reward.emplace();
  if (task == "kto" && kto->loss == "kto" && data.batch_size < 2)
    written.refuse("data.batch_size",
                   "KTO estimates its KL from a step's other rows; use 2 or more");
  if (learns_tokens()) return;
  if (data.pack.value_or(false))
    written.refuse("data.pack", "this task's rows cannot be packed; remove the key");
  if (train.loss_reduction != LossReduction::kTokenMean) {
    written.refuse("train.loss_reduction", "this task has its own average; remove the key");
  }
  if (train.loss_weight != 1) {
    written.refuse("train.loss_weight", "this task's loss has no weight; remove the key");
  }
}

}  // namespace hone::config
