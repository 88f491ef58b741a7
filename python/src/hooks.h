#pragma once

#include <nanobind/nanobind.h>

#include "hone/tasks/rewards/reward.h"
#include "hone/train/callback.h"

// The user's callables. `host` is a hone._hooks.Host, and must outlive what is made from it.
namespace hone::python {

inline constexpr const char* kCallbackName = "python";

// One callback that stands for all of the host's. On a mesh it acts in the leader alone.
std::unique_ptr<train::Callback> make_callback(nanobind::handle host);

// tasks::make_task, with the host's rewards.
train::TaskFactory make_task_with(nanobind::handle host);

}  // namespace hone::python
