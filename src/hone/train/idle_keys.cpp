#include "hone/train/idle_keys.h"

#include <fmt/format.h>

#include "hone/backends/devices.h"
#include "hone/config/xla_rules.h"

namespace hone::train {

std::optional<std::string> find_idle_key(const config::Config& config) {
  for (const auto& [section, is_given] : {std::pair{"grpo", config.grpo.has_value()},
                                          {"ppo", config.ppo.has_value()},
                                          {"dpo", config.dpo.has_value()},
                                          {"kto", config.kto.has_value()},
                                          {"reward", config.reward.has_value()},
                                          {"distill", config.distill.has_value()}}) {
    if (!is_given || config.task == section) continue;
    return fmt::format(
        "{0}: the section is not used, since the task is {1}; set `task: {0}`, or remove it",
        section, config.task);
  }
  if (config.train.balance_loss > 0 && !config.learns_tokens())
    return "train.balance_loss: only sft, pretrain and distill have this loss; remove the key";
  if (auto idle = config::find_key_idle_under_xla(config); idle && backends::uses_xla(config))
    return idle;
  const config::Eval& eval = config.eval;
  if (eval.metrics.empty() &&
      (!eval.stop.empty() || eval.max_new_tokens != config::Eval().max_new_tokens))
    return "eval: without `metrics` the model writes no answers; list some, such as [exact_match]";
  if (!config.data.eval.empty() || config.data.eval_fraction > 0) return std::nullopt;
  for (const auto& [key, is_set] : {std::pair{"train.eval_every", config.train.eval_every > 0},
                                    {"eval.metrics", !eval.metrics.empty()},
                                    {"eval.at_start", eval.at_start},
                                    {"eval.every_epoch", eval.every_epoch}}) {
    if (!is_set) continue;
    return fmt::format(
        "{}: there is nothing to evaluate; set data.eval or data.eval_fraction, or remove the key",
        key);
  }
  return std::nullopt;
}

std::optional<std::string> find_idle_key(const config::Config& config,
                                         const model::Architecture& architecture) {
  if (config.train.balance_loss > 0 && architecture.experts == 0)
    return "train.balance_loss: the model has no experts; remove the key";
  return std::nullopt;
}

}  // namespace hone::train
