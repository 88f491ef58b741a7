#pragma once

#include "hone/plan/planner.h"
#include "hone/train/task.h"

namespace hone::tasks {

// The task that the config's `task` names, with its data read.
std::unique_ptr<train::Task> make_task(const train::TaskSetup& setup);

// What that task holds beside the model and one micro-batch, in bytes. It reads no data.
int64_t memory_beside(const config::Config& config, const model::Model& model);

// What a plan of that config must know. It also checks the callbacks' options.
plan::Needs needs_of(const config::Config& config, const model::Model& shapes);

}  // namespace hone::tasks
