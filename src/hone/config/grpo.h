#pragma once

#include "hone/config/reinforcement.h"

namespace hone::config {

struct Grpo : Reinforcement {
  std::string variant = "grpo";
  std::string average = "sequence";
  std::string ratio = "token";
  std::string clip = "ratio";
  std::string baseline = "mean";
  bool kl_times_ratio = false;
  bool kl_in_reward = false;
  bool scale_rewards = true;
  double advantage_eps = 1e-4;
  bool mask_truncated = false;
  int64_t resample = 0;

  void describe(Fields& field) {
    field("variant", variant, "Sets the keys below that its paper changes, unless they are given.")
        .choices({"grpo", "dr_grpo", "dapo", "gspo", "rloo", "cispo"})
        .known_as({"loss_type"});
    describe_shared(field, 2);
    field("average", average,
          "Over each sample and then the samples, over all tokens, or by a fixed count.")
        .choices({"sequence", "token", "constant"})
        .known_as({"loss_agg_mode"});
    field("ratio", ratio,
          "Each token's own, their geometric mean over the sample, or their product.")
        .choices({"token", "sequence", "product"})
        .known_as({"importance_sampling_level"});
    field(
        "clip", clip,
        "`ratio` stops a token's gradient past a bound; `weight` only caps its weight from above.")
        .choices({"ratio", "weight"});
    field("baseline", baseline, "A reward is compared with its group's mean, or with the others'.")
        .choices({"mean", "leave_one_out"});
    field("kl_in_reward", kl_in_reward,
          "Take the KL penalty off the reward, and not into the loss.");
    field("kl_times_ratio", kl_times_ratio, "Weigh each token's KL by its ratio of probabilities.")
        .known_as({"use_bias_correction_kl"});
    field("scale_rewards", scale_rewards, "Divide advantages by their group's standard deviation.");
    field("advantage_eps", advantage_eps, "Added to that deviation.").above(0);
    field("mask_truncated", mask_truncated, "Learn nothing from samples that were cut off.")
        .known_as({"mask_truncated_completions"});
    field("resample", resample,
          "The most further rollouts of other prompts, to replace groups whose rewards are equal.")
        .at_least(0)
        .at_most(100)
        .known_as({"dynamic_sampling"});
  }

  void check(const Written& written);
};

}  // namespace hone::config
