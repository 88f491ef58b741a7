#include "hone/config/config.h"

#include "hone/config/defaults.h"

namespace hone::config {

void Config::check(const Written& written) {
  if (!written.has("optimizer.learning_rate"))
    optimizer.learning_rate = default_learning_rate(*this);
  if (task == "grpo" && (!grpo || grpo->rewards.empty())) {
    written.refuse("grpo.rewards",
                   "missing; list what scores a sample, such as [gsm8k] or [rewards.py]");
  }
  if (optimizer.state_bits == 8 && !sparsity.empty())
    written.refuse("optimizer.state_bits", "sparsity needs 32; remove the key");
  if (task == "distill" && !distill)
    written.refuse("distill.teacher", "missing; name the model to learn from");
  if (task == "dpo" && !dpo) dpo.emplace();
  if (task != "dpo" && task != "grpo") return;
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
