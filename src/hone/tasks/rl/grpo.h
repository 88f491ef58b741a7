#pragma once

#include "hone/tasks/rl/reinforcement.h"

namespace hone::tasks {

// Group relative policy optimisation, and its relatives that need no critic.
class Grpo final : public Reinforcement {
 public:
  explicit Grpo(const train::TaskSetup& setup)
      : Reinforcement(setup), keys_(setup.config.grpo.value()) {}

 private:
  // Each is [samples] of fp64.
  struct Samples {
    Tensor advantages;
    Tensor lengths;
    Tensor weights;  // Of each of its tokens' losses.
  };

  void gather_experience(const train::ModelRunner& runner, int64_t round) override;
  train::Step learn(const train::ModelRunner& runner, Random noise) override;

  // Gives the number of groups that it replaced.
  int64_t replace_flat_groups(const train::ModelRunner& runner, int64_t round, Rollout& rollout);
  train::Loss loss_of(const Samples& samples, const train::ModelRunner& runner,
                      const ops::Batch& batch);
  // Returns the sampler's gap.
  double keep_log_probabilities(const parallel::Mesh& mesh, const train::StepResults& results);
  bool has_kl_loss() const { return keys_.beta > 0 && !keys_.kl_in_reward; }

  const config::Grpo& keys_;
};

}  // namespace hone::tasks
