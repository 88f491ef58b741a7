#pragma once

#include "hone/config/load.h"
#include "hone/ops/gpu/driver.h"

// Which device a config's `device` comes to on this machine.
namespace hone::train {

// The GPUs that the run may use. `device: cuda` without any is an InputError.
std::vector<ops::gpu::Card> usable_gpus(const config::Config& config);
// Their number, found so that processes which are forked later can still use them.
int count_gpus_apart(const config::Config& config);
// Those of all hosts, for a foreign config. Without a GPU, a host is one device.
config::Hardware find_hardware(bool cpu_only);

// Selects the GPU with this index, and checks its kernels; on a machine without any, the CPU.
at::Device open_device(const config::Config& config, int index);

}  // namespace hone::train
