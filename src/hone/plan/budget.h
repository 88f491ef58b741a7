#pragma once

#include "hone/backends/devices.h"
#include "hone/parallel/mesh.h"

namespace hone::plan {

// Of its memory. The rest is left to the system, and to the estimate's error.
inline constexpr double kShareOfMachine = 0.85;

// What one rank of a mesh has to itself.
struct Budget {
  parallel::Shape mesh;
  int threads = 1;
  int64_t memory = 0;  // The GPU's, if it has one.
  std::optional<backends::cuda::Card> gpu;
  bool is_tpu = false;

  // What `auto` comes to.
  config::Precision resolve(config::Precision precision) const;

  static Budget of(const config::Config& config, const parallel::Shape& mesh = {},
                   const parallel::LocalRank& local_rank = parallel::Mesh::alone().local_rank());
};

// The devices of all hosts, for a foreign config. Without a GPU, a host is one device.
config::Hardware find_hardware(bool cpu_only);

}  // namespace hone::plan
