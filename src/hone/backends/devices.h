#pragma once

#include "hone/backends/cuda/driver.h"
#include "hone/backends/xla/module.h"
#include "hone/config/loaded.h"

// Which back end a config's `device` comes to on this machine.
namespace hone::backends {

// `auto` does on a machine that has their chips.
bool uses_tpus(const config::Config& config);
inline bool uses_xla(const config::Config& config) {
  return config.device == "xla" || uses_tpus(config);
}

// The GPUs that the run may use. `device: cuda` without any is an InputError, and so is a GPU whose
// driver does not work.
std::vector<cuda::Card> usable_gpus(const config::Config& config);
// Their number, found so that processes which are forked later can still use them.
int count_gpus(const config::Config& config);

// The one choice of a back end, after start_runtime(): XLA if the config uses it, or else the GPU
// with this index, whose kernels are checked first, or the CPU on a machine without any. It lives
// as long as the process.
const ops::Backend& open(const config::Config& config, int index, const xla::Hosts& hosts = {});
// XLA whatever the config's device, to compile for these devices or else for those here. For a
// slice of TPUs it is libtpu, without any chip, unless HONE_PJRT_PLUGIN names another plug-in.
const ops::Backend& open_compiler(config::Config config,
                                  const std::optional<config::Accelerators>& on);

// If a GPU runs out of memory in `work`, that becomes an Error which ends in the advice.
void advise_on_memory(const std::function<void()>& work,
                      const std::function<std::string()>& advice);

// Once XLA is open: the programs that some work on it would run.
std::vector<xla::CompiledProgram> compile_only(const xla::DryRun& work);
// Likewise: its devices.
xla::Devices xla_devices();

// For tensors that are not in main memory. Null in a build without CUDA.
ops::Collectives* device_collectives();

}  // namespace hone::backends
