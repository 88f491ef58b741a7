#include "hone/backends/devices.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hone/backends/cuda/self_check.h"
#include "hone/backends/xla/module.h"
#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"

namespace hone::backends {
namespace {

bool may_use_gpus(const config::Config& config) {
  return (config.device == "auto" || config.device == "cuda") && cuda::driver() != nullptr;
}

void require_gpu_if_asked(const config::Config& config, int64_t gpus) {
  if (gpus > 0 || config.device != "cuda") return;
  throw InputError("device: cuda, but {}, or use `auto` or `cpu`",
                   cuda::driver() == nullptr
                       ? "this build of hone uses no GPU; build it with `make build CUDA=1` on a "
                         "machine that has one"
                       : "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
}

const ops::Backend& open_xla(const config::Config& config) {
  const auto plugin = environment("HONE_PJRT_PLUGIN");
  if (!plugin)
    throw InputError("device: xla needs a PJRT plug-in; set HONE_PJRT_PLUGIN to its .so file");
  if (config.train.kernels != config::Kernels::kFused)
    throw InputError("train.kernels: XLA makes its own; remove the key, or use another device");
  if (config.train.remat == config::Remat::kNone)
    throw InputError(
        "train.remat: XLA computes every layer again; remove the key, or use another device");
  void* module = dlopen("hone-xla.so", RTLD_LAZY);
  if (module == nullptr) {
    throw InputError(
        "device: xla, but this build of hone lacks it ({}); build hone from source with `make "
        "build`",
        dlerror());
  }
  return *reinterpret_cast<decltype(&xla::hone_open_xla)>(dlsym(module, "hone_open_xla"))(
      *plugin, config.mesh);
}

}  // namespace

std::vector<cuda::Card> usable_gpus(const config::Config& config) {
  std::vector<cuda::Card> cards;
  if (may_use_gpus(config)) cards = cuda::driver()->cards();
  require_gpu_if_asked(config, std::ssize(cards));
  return cards;
}

int count_gpus_apart(const config::Config& config) {
  int count = 0;
  if (may_use_gpus(config)) {
    const pid_t child = fork();
    if (child == 0) _exit(static_cast<int>(cuda::driver()->cards().size()));
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status))
      count = WEXITSTATUS(status);
  }
  require_gpu_if_asked(config, count);
  return count;
}

const ops::Backend& open(const config::Config& config, int index) {
  if (config.device == "xla") return open_xla(config);
  const bool is_fused = config.train.kernels == config::Kernels::kFused;
  const std::vector<cuda::Card> cards = usable_gpus(config);
  const auto count = std::ssize(cards);
  if (count == 0) return is_fused ? ops::host() : ops::reference();
  if (index >= count) {
    throw InputError(
        "mesh: each process needs a GPU of its own, and this machine has {}; use a smaller mesh, "
        "or device=cpu",
        count);
  }
  const at::Device device = cuda::driver()->select(index);
  static std::vector<std::unique_ptr<ops::Backend>> opened;
  if (!is_fused) return *opened.emplace_back(std::make_unique<ops::Backend>(device));
  auto backend = std::make_unique<cuda::Cuda>(device, cards[index].name);
  for (const auto& [kernel, fault] : cuda::self_check(*backend)) {
    if (!fault.empty())
      log::warn("the GPU's {} kernel is replaced by its slower reference: {}", kernel, fault);
  }
  return *opened.emplace_back(std::move(backend));
}

ops::Collectives* device_collectives() { return cuda::driver(); }

}  // namespace hone::backends
