#include "hone/backends/cuda/driver.h"

#include <dlfcn.h>

#include "hone/base/log.h"

namespace hone::backends::cuda {
namespace {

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

}  // namespace hone::backends::cuda
