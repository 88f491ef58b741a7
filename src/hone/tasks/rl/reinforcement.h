#pragma once

#include "hone/tasks/data_task.h"
#include "hone/tasks/reference.h"
#include "hone/tasks/rl/critic.h"
#include "hone/tasks/rl/experience.h"

namespace hone::tasks {

// What GRPO and PPO share. The weights that are trained also sample, and a prompt is computed once
// for all its samples, in sampling and in training.
class Reinforcement : public DataTask {
 public:
  explicit Reinforcement(const train::TaskSetup& setup);

  int64_t steps_per_epoch() const final {
    return DataTask::steps_per_epoch() * keys_.num_iterations;
  }
  int64_t longest_row() const final;
  Json reward_files() final { return rollouts_.judge().files(); }
  Json tool_files() final { return rollouts_.tool_files(); }

  train::Step make_step(int64_t step, const train::ModelRunner& runner) final;
  train::Evaluation evaluate(const train::ModelRunner& runner) final;
  train::Evaluation blank_evaluation() const final;
  std::unique_ptr<train::Callback> make_callback() final;

  // What outlasts a step.
  struct State {
    Reference reference;
    std::unique_ptr<Critic> critic;  // Under PPO.
    Experience experience;
    std::optional<Rollout> fresh;  // Until it is logged.
    int64_t steps_done = 0;
  };

 protected:
  // Makes the state's `fresh` and `experience` for rollout number `round`.
  virtual void gather_experience(const train::ModelRunner& runner, int64_t round) = 0;
  // A step on that experience. Its report needs neither `tokens` nor the rollout's figures.
  virtual train::Step learn(const train::ModelRunner& runner, Random noise) = 0;

  // A round may have further attempts, with other prompts.
  Rollout roll(const train::ModelRunner& runner, std::span<const data::Example> prompts,
               int64_t round, int64_t attempt = 0);
  // Fills in the entries' log-probabilities, and their values if there is a critic.
  void measure_experience(const train::ModelRunner& runner);
  // Between the sampler's log-probabilities of the fresh rollout and those that are filled in.
  double sampler_gap() const;
  // A micro-batch's share of what `entropy_weight` takes off the loss.
  Tensor entropy_bonus(const ops::Context& context, const Tensor& hidden, const ops::Head& head,
                       const ops::Batch& batch) const;
  int64_t micro_batch_tokens(const train::ModelRunner& runner) const {
    return std::max(runner.micro_batch_tokens, longest_row());
  }

  const RolloutSampler& rollouts() const { return rollouts_; }
  State& state() { return state_; }

 private:
  int64_t eval_samples() const { return keys_.eval_samples.value_or(keys_.num_generations); }
  void count_passes(Means& means, double share) const;

  const config::Reinforcement& keys_;
  RolloutSampler rollouts_;
  int64_t added_to_prompts_ = 0;  // By the tools' descriptions, as far as the first row shows.
  State state_;
};

}  // namespace hone::tasks
