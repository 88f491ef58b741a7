#include "hone/config/grpo.h"

#include <algorithm>

namespace hone::config {

void Grpo::check(const Written& written) {
  if (std::ranges::any_of(stop, &std::string::empty))
    written.refuse("stop", "a text is empty; remove it");
  if (std::ranges::count(rewards, "choice", &Reward::name) > 0)
    written.refuse("rewards", "`choice` scores no sample; list it under eval.metrics");
  const auto preset = [&](const char* key, auto& value, auto choice) {
    if (!written.has(key)) value = choice;
  };
  if (variant != "grpo") preset("beta", beta, 0);
  if (variant == "dr_grpo") {
    preset("average", average, "constant");
    preset("scale_rewards", scale_rewards, false);
  } else if (variant == "dapo") {
    preset("average", average, "token");
    preset("epsilon_high", epsilon_high, 0.28);
    preset("mask_truncated", mask_truncated, true);
  } else if (variant == "gspo") {
    preset("ratio", ratio, "sequence");
    preset("epsilon", epsilon, 3e-4);
    if (!written.has("epsilon")) preset("epsilon_high", epsilon_high, 4e-4);
  }
}

}  // namespace hone::config
