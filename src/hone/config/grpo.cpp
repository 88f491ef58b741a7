#include "hone/config/grpo.h"

namespace hone::config {

void Grpo::check(const Written& written) {
  check_shared(written);
  const auto preset = [&](const char* key, auto& value, auto choice) {
    if (!written.has(key)) value = choice;
  };
  if (variant != "grpo") preset("beta", beta, variant == "rloo" ? 0.05 : 0);
  if (variant == "dr_grpo") {
    preset("average", average, "constant");
    preset("scale_rewards", scale_rewards, false);
  } else if (variant == "dapo") {
    preset("average", average, "token");
    preset("epsilon_high", epsilon_high, 0.28);
    preset("mask_truncated", mask_truncated, true);
    preset("resample", resample, 3);
  } else if (variant == "rloo") {
    preset("baseline", baseline, "leave_one_out");
    preset("scale_rewards", scale_rewards, false);
    preset("ratio", ratio, "product");
    preset("kl", kl, "plain");
    preset("kl_in_reward", kl_in_reward, true);
  } else if (variant == "cispo") {
    preset("average", average, "token");
    preset("clip", clip, "weight");
    preset("epsilon_high", epsilon_high, 4);
  } else if (variant == "gspo") {
    preset("ratio", ratio, "sequence");
    preset("epsilon", epsilon, 3e-4);
    if (!written.has("epsilon")) preset("epsilon_high", epsilon_high, 4e-4);
  }
  if (kl_in_reward && kl_times_ratio)
    written.refuse("kl_times_ratio", "the KL is in the reward, which has no ratio; remove the key");
}

}  // namespace hone::config
