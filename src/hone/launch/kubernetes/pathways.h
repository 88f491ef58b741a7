#pragma once

#include "hone/launch/kubernetes/pod.h"

namespace hone::launch {

inline constexpr const char* kPathwaysHead = "pathways-head";

// The part of a JobSet's spec that runs a job under Pathways: a head, with the resource manager and
// the IFRT proxy beside the user's program, and then a worker on every TPU host.
Json pathways_spec(const JobSpec& job, const JobFiles& files);

}  // namespace hone::launch
