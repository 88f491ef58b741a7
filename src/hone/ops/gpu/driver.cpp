#include "hone/ops/gpu/driver.h"

#include <dlfcn.h>

#include <bitset>

#include "hone/base/log.h"

namespace hone::ops::gpu {
namespace {

std::bitset<32> kernels_off;

Driver* load_driver() {
  constexpr const char* kModule = "hone-cuda.so";
  if (void* module = dlopen(kModule, RTLD_LAZY)) {
    return reinterpret_cast<decltype(&hone_gpu_driver)>(dlsym(module, "hone_gpu_driver"))();
  }
  // A message that starts otherwise is about a module that is there, or a library that it needs.
  if (const std::string_view cause = dlerror(); !cause.starts_with(kModule)) {
    log::warn("cannot load CUDA: {}", cause);
  }
  return nullptr;
}

}  // namespace

Driver* driver() {
  static Driver* const loaded = load_driver();
  return loaded;
}

bool uses(Kernel kernel, const Context& context, const Tensor& x) {
  return context.fused && !x.is_cpu() && !x.is_meta() && !kernels_off[static_cast<size_t>(kernel)];
}

void turn_off(Kernel kernel) { kernels_off.set(static_cast<size_t>(kernel)); }

}  // namespace hone::ops::gpu
