#pragma once

#include "hone/parallel/mesh.h"

namespace hone::parallel {

inline constexpr int64_t kPatience = 10;  // Times the timeout, during slow jobs.

struct Job {
  Hosts hosts;
  Shape shape;
  int controllers = 1;  // See Mesh::Members.
  double timeout_seconds = 0;
  Json terms;  // What all hosts must agree on.
  // Asked for in a worker, once it has tensors on a device.
  std::function<ops::Collectives*()> device_collectives;
  std::function<void(const Mesh&)> work;

  int processes() const { return shape.size() * controllers; }
  int processes_per_host() const { return processes() / hosts.count; }
};

// Forks this host's processes, each of which does the work, and watches them and the other hosts.
// It returns when all are done. Otherwise it ends those that are left and throws one error, which
// names the process at fault. Call it before any other thread has started.
void supervise(Job job);

}  // namespace hone::parallel
