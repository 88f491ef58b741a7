// XLA's plug-in for CPUs, with what a TPU's has besides: a limit to each device's memory.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <string>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

PJRT_Error* memory_stats(PJRT_Device_MemoryStats_Args* arguments) {
  arguments->bytes_limit = std::stoll(variable("STAND_IN_BYTES"));
  arguments->bytes_limit_is_set = true;
  return nullptr;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): PJRT fixes the name.
extern "C" [[gnu::visibility("default")]] const PJRT_Api* GetPjrtApi() {
  void* real = dlopen(variable("STAND_IN_PLUGIN").c_str(), RTLD_NOW | RTLD_LOCAL);
  static PJRT_Api api = *reinterpret_cast<const PJRT_Api* (*)()>(dlsym(real, "GetPjrtApi"))();
  api.PJRT_Device_MemoryStats = memory_stats;
  if (const std::string version = variable("STAND_IN_VERSION"); !version.empty())
    api.pjrt_api_version.minor_version = std::stoi(version);
  return &api;
}
