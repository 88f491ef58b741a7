#include "hone/tasks/tasks.h"

#include "hone/base/error.h"
#include "hone/model/quantization.h"
#include "hone/tasks/distill.h"
#include "hone/tasks/dpo.h"
#include "hone/tasks/kto.h"
#include "hone/tasks/next_token.h"
#include "hone/tasks/reward_model.h"
#include "hone/tasks/rl/grpo.h"
#include "hone/tasks/rl/ppo.h"
#include "hone/tasks/scores/scored_task.h"
#include "hone/train/idle_keys.h"

namespace hone::tasks {
namespace {

std::unique_ptr<train::Task> make_reward_task(const train::TaskSetup& setup) {
  if (setup.architecture.labels.size() > 1) return std::make_unique<Classifier>(setup);
  return std::make_unique<RewardModel>(setup);
}

std::unique_ptr<train::Task> make_named_task(const train::TaskSetup& setup) {
  const std::string& name = setup.config.task;
  if (name == "sft" || name == "pretrain") return std::make_unique<NextToken>(setup);
  if (name == "dpo" && setup.config.dpo) return std::make_unique<Dpo>(setup);
  if (name == "kto" && setup.config.kto) return std::make_unique<Kto>(setup);
  if (name == "reward" && setup.config.reward) return make_reward_task(setup);
  if (name == "grpo" && setup.config.grpo) return std::make_unique<Grpo>(setup);
  if (name == "ppo" && setup.config.ppo) return std::make_unique<Ppo>(setup);
  if (name == "distill" && setup.config.distill) return std::make_unique<Distill>(setup);
  throw InputError(
      "task: `{}` is unknown or lacks its section; use sft, pretrain, dpo, kto, reward, grpo, ppo "
      "or distill",
      name);
}

int64_t memory_of_task(const config::Config& config, const model::Model& model) {
  if (config.task == "distill") return Distill::teacher_memory(*config.distill);
  int64_t bytes = config.has_reference() ? Reference::memory(model) : 0;
  if (config.reinforcement() == nullptr) return bytes;
  for (const config::Reward& reward : config.reinforcement()->rewards) {
    if (!reward.is_model()) continue;
    const model::Model shapes = formats::load(reward.name, formats::Content::kShapes);
    for (const Tensor& weight : base_storage(shapes.decoder)) bytes += weight.nbytes();
  }
  if (config.task == "ppo") bytes += Critic::memory(config);
  return bytes + RolloutSampler::memory(config, model);
}

}  // namespace

std::unique_ptr<train::Task> make_task(const train::TaskSetup& setup) {
  std::unique_ptr<train::Task> task = make_named_task(setup);
  if (setup.config.eval.metrics.empty() || task->blank_evaluation().sets.empty()) return task;
  return std::make_unique<ScoredTask>(setup, std::move(task));
}

int64_t memory_beside(const config::Config& config, const model::Model& model) {
  return memory_of_task(config, model) + Scorer::memory(config, model);
}

plan::Needs needs_of(const config::Config& config, const model::Model& shapes) {
  train::make_callbacks(config);
  const auto idle = train::find_idle_key(config);
  return {{train::Optimizer::state_bytes(config.optimizer, shapes.decoder.trained_parameters()),
           memory_beside(config, shapes)},
          idle ? idle : train::find_idle_key(config, shapes.decoder.architecture())};
}

}  // namespace hone::tasks
