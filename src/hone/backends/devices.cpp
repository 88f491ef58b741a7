#include "hone/backends/devices.h"

#include <dlfcn.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include "hone/backends/cuda/self_check.h"
#include "hone/backends/xla/module.h"
#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/base/worker.h"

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

template <class Function>
Function* in_xla_module(const char* name) {
  void* module = dlopen("hone-xla.so", RTLD_LAZY);
  if (module == nullptr)
    throw InputError(
        "device: this build of hone lacks XLA ({}); build hone from source with `make build`",
        dlerror());
  return reinterpret_cast<Function*>(dlsym(module, name));
}

// It imports nothing of the package, and does not look in the current folder.
constexpr const char* kFindLibtpu = R"(
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.util, json, os
os.read(3, 1)
package = importlib.util.find_spec("libtpu")
folder = package and package.submodule_search_locations
os.write(3, json.dumps(os.path.join(folder[0], "libtpu.so") if folder else None).encode() + b"\n")
)";

std::string libtpu_of_wheel() {
  constexpr double kSeconds = 60;
  std::string cause = "python3 has no package libtpu";
  try {
    const Json path = Json::parse(Worker({"python3", "-c", kFindLibtpu}).ask("", kSeconds));
    if (path.is_string()) return path;
  } catch (const InputError& error) {
    cause = error.what();
  }
  throw InputError(
      "device: tpu needs libtpu, but {}; run `pip install libtpu`, or set TPU_LIBRARY_PATH to "
      "libtpu.so",
      cause);
}

std::string plugin_for(const config::Config& config) {
  if (config.device == "xla") {
    if (const auto plugin = environment("HONE_PJRT_PLUGIN")) return *plugin;
    throw InputError("device: xla needs a PJRT plug-in; set HONE_PJRT_PLUGIN to its .so file");
  }
  // libtpu would wait for the other hosts, which nothing here joins.
  if (environment("TPU_WORKER_HOSTNAMES").value_or("").find(',') != std::string::npos ||
      environment("MEGASCALE_NUM_SLICES").value_or("1") != "1") {
    throw InputError(
        "device: tpu runs on one host, and this slice has several; use one such as v6e-8");
  }
  const auto named = environment("TPU_LIBRARY_PATH");
  return named ? *named : libtpu_of_wheel();
}

const ops::Backend& open_xla(const config::Config& config) {
  const std::string plugin = plugin_for(config);
  return *in_xla_module<decltype(xla::hone_open_xla)>("hone_open_xla")(plugin, config.mesh);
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
  if (uses_xla(config)) return open_xla(config);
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

std::vector<xla::CompiledProgram> compile_only(const std::function<void()>& work) {
  std::vector<xla::CompiledProgram> programs;
  in_xla_module<decltype(xla::hone_compile_xla)>("hone_compile_xla")(work, programs);
  return programs;
}

int64_t xla_memory_limit() {
  return in_xla_module<decltype(xla::hone_xla_memory_limit)>("hone_xla_memory_limit")();
}

Json describe_xla() {
  Json description;
  if (const auto plugin = environment("HONE_PJRT_PLUGIN"))
    in_xla_module<decltype(xla::hone_describe_xla)>("hone_describe_xla")(*plugin, description);
  return description;
}

ops::Collectives* device_collectives() { return cuda::driver(); }

}  // namespace hone::backends
