#pragma once

#include "hone/launch/kubernetes/kubectl.h"

namespace hone::launch {

// Turns the volumes that only the cloud knows into plain mounts: Filestore instances that are given
// by name, and xpk's Storage objects.
void look_up_volumes(JobSpec& job, const Kubectl& kubectl);

}  // namespace hone::launch
