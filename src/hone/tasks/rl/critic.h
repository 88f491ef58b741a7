#pragma once

#include "hone/train/callback.h"
#include "hone/train/optim/schedule.h"
#include "hone/train/task.h"

namespace hone::tasks {

// What gives PPO its values: a model of its own, or a head on the policy. Either has its own
// optimizer, and is in checkpoints but not in the final model.
class Critic {
 public:
  // All processes make it together.
  Critic(const train::TaskSetup& setup, train::Run& policy);

  // A fault of ppo.critic is an InputError. It reads no weights.
  static void check(const train::TaskSetup& setup);
  // With its gradients and its optimizer's state.
  static int64_t memory(const config::Config& config);

  bool is_head() const { return !model_; }
  // [predictions] of fp64. Only a head reads the policy's `hidden`.
  Tensor values(const train::ModelRunner& runner, const ops::Batch& batch,
                const Tensor& hidden) const;

  // Once the policy's frozen weights are laid out.
  void share_base(const train::Run& policy);
  void zero_gradients() const;
  void update(const train::Run& policy, train::Metrics& metrics);

  void save(train::CallbackState& state) const;
  void load(const train::CallbackState& state);

 private:
  // The weights and the optimizer's state, by their names in a checkpoint.
  NamedTensors tensors() const;

  config::Config config_;  // As if it were a run of its own.
  double policy_share_;    // Of a head's gradient.
  std::optional<model::Model> model_;
  std::vector<model::Parameter> trained_;
  train::Optimizer optimizer_;
  train::Schedule schedule_;
  train::Run run_;
  int64_t updates_ = 0;
};

}  // namespace hone::tasks
