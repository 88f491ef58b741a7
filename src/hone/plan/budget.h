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
  int64_t memory = 0;                       // The accelerator's, if it has one.
  std::optional<backends::cuda::Card> gpu;  // Or any other accelerator.
  bool is_compiled = false;                 // By XLA.
  // If its process runs a whole mesh of accelerators: that one's own memory.
  std::optional<int64_t> host_memory;

  // Once XLA is open: makes this one device's budget, where they have memory of their own.
  void move_to_xla(const config::Config& config);

  // What `auto` comes to. int8 under CUDA is an InputError.
  config::Precision resolve(config::Precision precision) const;

  static Budget of(const config::Config& config, const parallel::Shape& mesh = {},
                   const parallel::LocalRank& local_rank = parallel::Mesh::alone().local_rank());
};

}  // namespace hone::plan
