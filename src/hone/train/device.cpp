#include "hone/train/device.h"

#include <sys/wait.h>
#include <unistd.h>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/ops/gpu/self_check.h"
#include "hone/parallel/hosts.h"

namespace hone::train {
namespace {

bool may_use_gpus(const config::Config& config) {
  return config.device != "cpu" && ops::gpu::driver() != nullptr;
}

void require_gpu_if_asked(const config::Config& config, int64_t gpus) {
  if (gpus > 0 || config.device != "cuda") return;
  throw InputError("device: cuda, but {}, or use `auto` or `cpu`",
                   ops::gpu::driver() == nullptr
                       ? "this build of hone uses no GPU; build it with `make build CUDA=1` on a "
                         "machine that has one"
                       : "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
}

}  // namespace

std::vector<ops::gpu::Card> usable_gpus(const config::Config& config) {
  std::vector<ops::gpu::Card> cards;
  if (may_use_gpus(config)) cards = ops::gpu::driver()->cards();
  require_gpu_if_asked(config, std::ssize(cards));
  return cards;
}

int count_gpus_apart(const config::Config& config) {
  int count = 0;
  if (may_use_gpus(config)) {
    const pid_t child = fork();
    if (child == 0) _exit(static_cast<int>(ops::gpu::driver()->cards().size()));
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status))
      count = WEXITSTATUS(status);
  }
  require_gpu_if_asked(config, count);
  return count;
}

config::Hardware find_hardware(bool cpu_only) {
  config::Config config;
  if (cpu_only) config.device = "cpu";
  const int gpus = count_gpus_apart(config);
  const auto hosts = parallel::Hosts::from_environment();
  const int devices = hosts.count * (hosts.are_single_processes ? 1 : std::max(gpus, 1));
  if (gpus > 0)
    return {devices, fmt::format("the {} GPU{} here", devices, devices == 1 ? "" : "s")};
  if (devices == 1) return {};
  return {devices, fmt::format("one process on each of {} hosts", devices)};
}

at::Device open_device(const config::Config& config, int index) {
  const auto count = std::ssize(usable_gpus(config));
  if (count == 0) return at::kCPU;
  if (index >= count) {
    throw InputError(
        "mesh: each process needs a GPU of its own, and this machine has {}; use a smaller mesh, "
        "or device=cpu",
        count);
  }
  const at::Device device = ops::gpu::driver()->select(index);
  for (const auto& [kernel, fault] : ops::gpu::self_check(device)) {
    if (!fault.empty())
      log::warn("the GPU's {} kernel is replaced by its slower reference: {}", kernel, fault);
  }
  return device;
}

}  // namespace hone::train
