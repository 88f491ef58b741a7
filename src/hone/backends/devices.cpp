#include "hone/backends/devices.h"

#include "hone/backends/cuda/nvml.h"
#include "hone/backends/cuda/self_check.h"
#include "hone/backends/tpus.h"
#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/module.h"
#include "hone/base/os/tpu_chips.h"
#include "hone/base/strings.h"

namespace hone::backends {
namespace {

bool may_use_gpus(const config::Config& config) {
  return config.device == "auto" || config.device == "cuda";
}

template <class Function>
Function* in_xla_module(const char* name) {
  try {
    return function_in_module<Function>("xla", name);
  } catch (const Error& error) {
    throw InputError("device: {}", error.what());
  }
}

const ops::Backend& open_xla(const config::Config& config, xla::Request request) {
  request.mesh = config.mesh;
  request.is_libtpu = uses_tpus(config);
  request.plugin =
      request.is_libtpu ? prepare_libtpu() : environment("HONE_PJRT_PLUGIN").value_or("");
  if (request.plugin.empty())
    throw InputError("device: xla needs a PJRT plug-in; set HONE_PJRT_PLUGIN to its .so file");
  return *in_xla_module<decltype(xla::hone_open_xla)>("hone_open_xla")(request);
}

}  // namespace

bool uses_tpus(const config::Config& config) {
  static const bool has_chips = find_tpu_chips().count > 0;
  return config.device == "tpu" || (config.device == "auto" && has_chips);
}

std::vector<cuda::Card> usable_gpus(const config::Config& config) {
  if (!may_use_gpus(config)) return {};
  std::string cause = "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES";
  if (cuda::driver() == nullptr) {
    cause = fmt::format("this build of hone uses no GPU; {}", cuda::kHowToGetCuda);
  } else {
    try {
      if (auto cards = cuda::driver()->cards(); !cards.empty()) return cards;
    } catch (const Error& error) {
      // Without any driver, CUDA calls it too old.
      if (cuda::count_visible_gpus() > 0) {
        throw InputError(
            "device: this machine has a GPU, but it cannot be used. {}; mend or update NVIDIA's "
            "driver, or use device=cpu",
            error.what());
      }
    }
  }
  if (config.device == "cuda")
    throw InputError("device: cuda, but {}, or use `auto` or `cpu`", cause);
  return {};
}

int count_gpus(const config::Config& config) {
  return may_use_gpus(config) && cuda::driver() != nullptr ? cuda::count_visible_gpus() : 0;
}

const ops::Backend& open(const config::Config& config, int index, const xla::Hosts& hosts) {
  if (uses_xla(config)) return open_xla(config, {.hosts = hosts});
  const bool is_fused = config.train.kernels == config::Kernels::kFused;
  const std::vector<cuda::Card> cards = usable_gpus(config);
  const auto count = std::ssize(cards);
  if (config.device == "auto" && cuda::driver() == nullptr && index == 0 &&
      cuda::count_visible_gpus() > 0) {
    log::warn("this machine has a GPU, but this build of hone computes on the CPU; {}",
              cuda::kHowToGetCuda);
  }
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
  auto backend = std::make_unique<cuda::Cuda>(device, cards[index]);
  for (const auto& [kernel, fault] : cuda::self_check(*backend)) {
    if (!fault.empty())
      log::warn("the GPU's {} kernel is replaced by its slower reference: {}", kernel, fault);
  }
  cuda::driver()->reset_peak_memory();
  return *opened.emplace_back(std::move(backend));
}

const ops::Backend& open_compiler(config::Config config,
                                  const std::optional<config::Accelerators>& on) {
  const bool is_slice = on && !on->topology.empty();
  if (is_slice && config.device != "xla" && !environment("HONE_PJRT_PLUGIN")) config.device = "tpu";
  if (!uses_xla(config)) config.device = "xla";
  return open_xla(config, {.absent = is_slice && uses_tpus(config) ? on : std::nullopt});
}

void advise_on_memory(const std::function<void()>& work,
                      const std::function<std::string()>& advice) {
  try {
    work();
  } catch (const c10::OutOfMemoryError& error) {
    // libtorch's first two sentences say how much was asked for.
    const std::string_view cause = error.what_without_backtrace();
    throw Error("{}; try {}. `nvidia-smi` shows whether another program is using the GPU",
                cause.substr(0, cause.find(". GPU ")), advice());
  }
}

std::vector<xla::CompiledProgram> compile_only(const xla::DryRun& work) {
  std::vector<xla::CompiledProgram> programs;
  in_xla_module<decltype(xla::hone_compile_xla)>("hone_compile_xla")(work, programs);
  return programs;
}

xla::Devices xla_devices() {
  xla::Devices devices;
  in_xla_module<decltype(xla::hone_describe_xla)>("hone_describe_xla")(devices);
  return devices;
}

ops::Collectives* device_collectives() { return cuda::driver(); }

}  // namespace hone::backends
