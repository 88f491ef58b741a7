#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/spec.h"

namespace hone::launch {

inline constexpr const char* kJobSets = "jobsets.jobset.x-k8s.io";
inline constexpr const char* kSliceJob = "slice";
// What xpk and gcluster call the queue that they set up, and so does `hone job queues`.
inline constexpr const char* kUsualQueue = "multislice-queue";
inline constexpr const char* kNoQueue = "none";
inline constexpr const char* kQueueLabel = "kueue.x-k8s.io/queue-name";
inline constexpr const char* kExclusiveTopology = "alpha.jobset.sigs.k8s.io/exclusive-topology";
inline constexpr const char* kNodePoolLabel = "cloud.google.com/gke-nodepool";

// The job's JobSet, and then its ConfigMap if it has one.
std::vector<Json> manifests_of(const JobSpec& job);

// kubectl's option that picks a JobSet's pods.
inline std::string pods_of(const std::string& name) {
  return "--selector=jobset.sigs.k8s.io/jobset-name=" + name;
}

}  // namespace hone::launch
