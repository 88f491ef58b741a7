#pragma once

#include "hone/launch/spec.h"

namespace hone::launch {

struct QueueRequest {
  // Each "MACHINE" or "MACHINE=COUNT", counting slices for a TPU. None: the cluster's own nodes.
  std::vector<std::string> pools;
  std::string kueue_api;  // Empty: the newest that the cluster serves.
  bool apply = false;
};

// Kueue's flavors, a ClusterQueue, a LocalQueue and the priority classes.
std::vector<Json> make_queues(const Place& place, const QueueRequest& request);

}  // namespace hone::launch
