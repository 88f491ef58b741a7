#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/status.h"

namespace hone::launch {

// What the JobSet alone tells.
Status jobset_status(const Json& jobset);

// Says why a queued job waits, from the namespace's Kueue Workloads.
void explain_from_workloads(Status& status, const Json& jobset, const Json& workloads);

// Says why a job has not started, or how it failed, from its pods.
void explain_from_pods(Status& status, const Json& pods);

}  // namespace hone::launch
