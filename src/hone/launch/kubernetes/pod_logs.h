#pragma once

#include "hone/launch/kubernetes/kubectl.h"
#include "hone/launch/launcher.h"

namespace hone::launch {

// Following goes on through restarts, until the JobSet has ended or is gone.
void print_pod_logs(const Kubectl& kubectl, const Json& jobset, LogOptions options);

}  // namespace hone::launch
