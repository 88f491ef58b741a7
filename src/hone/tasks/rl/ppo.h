#pragma once

#include "hone/tasks/rl/reinforcement.h"

namespace hone::tasks {

// Proximal policy optimisation (Schulman et al., 2017), as Tunix computes it.
class Ppo final : public Reinforcement {
 public:
  explicit Ppo(const train::TaskSetup& setup);

  void join(train::Run& run) override { state().critic = std::make_unique<Critic>(setup_, run); }

 private:
  void gather_experience(const train::ModelRunner& runner, int64_t round) override;
  train::Step learn(const train::ModelRunner& runner, Random noise) override;

  // `weight` is [1] of fp64: that of each token.
  train::Loss loss_of(const Tensor& weight, const train::ModelRunner& runner,
                      const ops::Batch& batch);

  const config::Ppo& keys_;
  train::TaskSetup setup_;
};

}  // namespace hone::tasks
