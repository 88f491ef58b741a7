#pragma once

#include "hone/ops/gpu/driver.h"

namespace hone::ops::gpu {

struct Finding {
  std::string kernel;
  std::string fault;  // Empty if it agrees with its reference.
};

// Runs each kernel on `device` and its reference on the CPU, forward and backward, on a small
// input. One that fails is turned off.
std::vector<Finding> self_check(at::Device device);

}  // namespace hone::ops::gpu
