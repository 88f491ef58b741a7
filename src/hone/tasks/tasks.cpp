#include "hone/tasks/tasks.h"

#include "hone/base/error.h"
#include "hone/tasks/distill.h"
#include "hone/tasks/dpo.h"
#include "hone/tasks/grpo/grpo.h"
#include "hone/tasks/next_token.h"
#include "hone/tasks/scores/scored_task.h"
#include "hone/train/idle_keys.h"

namespace hone::tasks {
namespace {

std::unique_ptr<train::Task> make_named_task(const train::TaskSetup& setup) {
  const std::string& name = setup.config.task;
  if (name == "sft" || name == "pretrain") return std::make_unique<NextToken>(setup);
  if (name == "dpo" && setup.config.dpo) return std::make_unique<Dpo>(setup);
  if (name == "grpo" && setup.config.grpo) return std::make_unique<Grpo>(setup);
  if (name == "distill" && setup.config.distill) return std::make_unique<Distill>(setup);
  throw InputError(
      "task: `{}` is unknown or lacks its section; use sft, pretrain, dpo, grpo or distill", name);
}

int64_t memory_of_task(const config::Config& config, const model::Model& model) {
  if (config.task == "distill") return Distill::teacher_memory(*config.distill);
  if (config.task == "dpo") return config.dpo->needs_reference() ? Reference::memory(model) : 0;
  if (config.task != "grpo") return 0;
  return RolloutSampler::memory(config, model) +
         (config.grpo->beta > 0 ? Reference::memory(model) : 0);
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
