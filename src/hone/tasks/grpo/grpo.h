#pragma once

#include "hone/tasks/data_task.h"
#include "hone/tasks/grpo/experience.h"
#include "hone/tasks/reference.h"

namespace hone::tasks {

// Group relative policy optimisation. The weights that are trained also sample, and a prompt is
// computed once for its whole group, in sampling and in training.
class Grpo final : public DataTask {
 public:
  explicit Grpo(const train::TaskSetup& setup);

  int64_t steps_per_epoch() const override {
    return DataTask::steps_per_epoch() * keys_.num_iterations;
  }
  int64_t longest_row() const override;
  Json reward_files() override { return rollouts_.judge().files(); }

  train::Step make_step(int64_t step, const train::ModelRunner& runner) override;
  train::Evaluation evaluate(const train::ModelRunner& runner) override;
  train::Evaluation blank_evaluation() const override;
  std::unique_ptr<train::Callback> make_callback() override;

  // What outlasts a step.
  struct State {
    Reference reference;
    Experience experience;
    std::optional<Rollout> fresh;  // Until it is logged.
    int64_t steps_done = 0;
  };

 private:
  // Each is [samples] of fp64.
  struct Samples {
    Tensor advantages;
    Tensor lengths;
    Tensor weights;  // Of each of its tokens' losses.
  };

  train::Loss loss_of(const Samples& samples, const train::ModelRunner& runner,
                      const ops::Batch& batch);
  // Returns the widest gap between the sampler's log-probabilities and the trainer's.
  double keep_log_probabilities(const parallel::Mesh& mesh, const train::StepResults& results);
  int64_t eval_samples() const { return keys_.eval_samples.value_or(keys_.num_generations); }
  void count_passes(RolloutTally& tally, double share) const;

  const config::Grpo& keys_;
  RolloutSampler rollouts_;
  State state_;
};

}  // namespace hone::tasks
