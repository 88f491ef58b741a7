#pragma once

#include "hone/backends/cuda/backend.h"

namespace hone::backends::cuda {

struct Finding {
  std::string kernel;
  std::string fault;  // Empty if it agrees with its reference.
};

// Runs each kernel on the GPU and its reference on the CPU, forward and backward, on a small
// input. One that fails is turned off.
std::vector<Finding> self_check(Cuda& backend);

}  // namespace hone::backends::cuda
