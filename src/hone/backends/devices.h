#pragma once

#include "hone/backends/cuda/driver.h"
#include "hone/backends/xla/module.h"
#include "hone/config/loaded.h"

// Which back end a config's `device` comes to on this machine.
namespace hone::backends {

inline bool uses_xla(const config::Config& config) {
  return config.device == "xla" || config.device == "tpu";
}

// The GPUs that the run may use. `device: cuda` without any is an InputError.
std::vector<cuda::Card> usable_gpus(const config::Config& config);
// Their number, found so that processes which are forked later can still use them.
int count_gpus_apart(const config::Config& config);

// The one choice of a back end, after start_runtime(): XLA if the config names it, or else the GPU
// with this index, whose kernels are checked first, or the CPU on a machine without any. It lives
// as long as the process.
const ops::Backend& open(const config::Config& config, int index);

// Once XLA is open: the programs that some work on it would run.
std::vector<xla::CompiledProgram> compile_only(const std::function<void()>& work);
// Likewise: the bytes of each device, or 0 if the plug-in does not say.
int64_t xla_memory_limit();
// Of the plug-in that HONE_PJRT_PLUGIN names, or null.
Json describe_xla();

// For tensors that are not in main memory. Null in a build without CUDA.
ops::Collectives* device_collectives();

}  // namespace hone::backends
