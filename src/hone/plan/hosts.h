#pragma once

#include "hone/config/loaded.h"
#include "hone/parallel/hosts.h"

namespace hone::plan {

// The commands that were started for this run. A TPU VM, which has no variables that say so, asks
// its metadata server if the run is to use its TPUs.
parallel::Hosts find_hosts(const config::Config& config);

// The name of the TPUs that the run would use, such as v6e-16, or v6e-16:2 for two slices. Nothing
// on a machine without any.
std::optional<std::string> name_of_tpus_here(const config::Config& config);

// The devices of all hosts, for a foreign config. Without GPUs or TPUs, a host is one device.
config::Hardware find_hardware(const std::string& device);

}  // namespace hone::plan
