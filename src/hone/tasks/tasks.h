#pragma once

#include "hone/train/task.h"

namespace hone::tasks {

// The task that the config's `task` names, with its data read.
std::unique_ptr<train::Task> make_task(const train::TaskSetup& setup);

}  // namespace hone::tasks
