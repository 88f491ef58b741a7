#pragma once

#include "hone/config/model.h"
#include "hone/config/optimizer.h"
#include "hone/config/reinforcement.h"
#include "hone/config/schedule.h"

namespace hone::config {

struct Critic {
  std::optional<std::string> source;
  std::optional<Lora> lora;
  bool every_weight = false;

  void describe(Fields& field) {
    field("source", source,
          "A language or reward model with the policy's tokens; by default the policy's own.")
        .path()
        .shorthand();
    field("lora", lora, "Its adapters; by default as `model.lora`.");
    field("every_weight", every_weight, "Train all of it, even if the policy has adapters.")
        .only_if(!lora, "lora is not set");
  }
};

struct Ppo : Reinforcement {
  double gamma = 1;
  double gae_lambda = 0.95;
  std::optional<double> dual_clip;
  double value_clip = 0.2;
  double value_weight = 0.1;
  std::optional<Critic> critic;
  std::optional<Optimizer> critic_optimizer;
  std::optional<Schedule> critic_schedule;

  Ppo() { num_generations = 1; }

  void describe(Fields& field) {
    describe_shared(field, 1);
    field("gamma", gamma, "The discount of a reward for each token before it.").above(0).at_most(1);
    field("gae_lambda", gae_lambda,
          "From 0, which trusts the values, to 1, which trusts the rewards.")
        .at_least(0)
        .at_most(1)
        .known_as({"lam"});
    field("dual_clip", dual_clip, "Where the advantage is negative, the ratio counts up to this.")
        .above(1)
        .known_as({"epsilon_c"});
    field("value_clip", value_clip,
          "A value gains nothing by moving further than this in a rollout's steps.")
        .above(0)
        .known_as({"clip_range_value", "cliprange_value"});
    field("critic", critic,
          "A model of its own for the values: `{}` copies the policy. Without one, they come from "
          "a head on the policy.");
    field("value_weight", value_weight, "The value loss's weight in the gradient of the policy.")
        .at_least(0)
        .only_if(!critic, "there is no critic")
        .known_as({"vf_coef"});
    field("critic_optimizer", critic_optimizer,
          "For the critic or the value head; by default as `optimizer`.");
    field("critic_schedule", critic_schedule, "Likewise; by default as `schedule`.");
  }

  void check(const Written& written) const { check_shared(written); }
};

}  // namespace hone::config
