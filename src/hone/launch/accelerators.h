#pragma once

#include <cstdint>
#include <string>

#include "hone/config/accelerators.h"

namespace hone::launch {

// `h100:8`, or a machine as a job names it, such as `v6e-256`. Any other name is an InputError.
config::Accelerators find_accelerators(const std::string& name);

}  // namespace hone::launch
