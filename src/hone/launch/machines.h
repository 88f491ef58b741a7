#pragma once

#include <cstdint>
#include <string>

#include "hone/config/values.h"

namespace hone::launch {

// One slice of TPUs, or one host of any other kind.
struct Machine {
  enum class Kind { kAny, kCpu, kGpu, kTpu };

  Kind kind = Kind::kAny;
  std::string name;         // v6e-16
  std::string type;         // ct6e-standard-4t; empty where GKE has none, or any will do.
  std::string accelerator;  // tpu-v6e-slice, as nodes are labelled.
  int64_t hosts = 1;
  int64_t devices = 0;  // Chips or GPUs on each host.
  int64_t cores = 0;    // Of a CPU machine.
  bool has_gpudirect = false;

  std::string generation;  // v6e
  std::string topology;    // 4x4
  bool is_usual_topology = true;
  std::string pathways_type;  // tpuv6e:4x4
  std::string runtime;        // Of a TPU VM; empty where there are none.

  bool is_tpu() const { return kind == Kind::kTpu; }
  // What Kubernetes counts the devices as.
  const char* resource() const { return is_tpu() ? "google.com/tpu" : "nvidia.com/gpu"; }
  // The labels that pick its nodes on GKE.
  config::Named<std::string> node_labels() const;
};

// As XLA counts them.
inline int64_t devices_per_chip(std::string_view generation) {
  return generation == "tpu7x" ? 2 : 1;
}

// `name` is a machine type or a short name, and `topology` may be empty. Throws an InputError that
// lists what there is.
Machine find_machine(const std::string& name, const std::string& topology);
// The same as gcluster reads it: a TPU's number counts chips, and eight flat ones are one host.
Machine find_compute_type(const std::string& name, const std::string& topology);

}  // namespace hone::launch
