#include "hone/backends/cuda/nvml.h"

#include <dlfcn.h>

#include <charconv>
#include <ranges>
#include <set>

#include "hone/base/strings.h"

namespace hone::backends::cuda {
namespace {

// Each of NVML's functions gives 0 on success.
unsigned count_installed() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  const auto call = [&](const char* name, auto... arguments) {
    const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(library, name));
    return function != nullptr && function(arguments...) == 0;
  };
  unsigned count = 0;
  if (library == nullptr || !call("nvmlInit_v2")) return 0;
  call("nvmlDeviceGetCount_v2", &count);
  call("nvmlShutdown");
  return count;
}

}  // namespace

// As CUDA reads the variable: it stops at an entry that names no GPU, and a repeat hides all.
int count_visible_gpus() {
  static const unsigned installed = count_installed();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr || installed == 0) return static_cast<int>(installed);
  std::set<std::string_view> seen;
  for (const auto part : std::views::split(std::string_view(visible), ',')) {
    const std::string_view entry = trim(std::string_view(part.begin(), part.end()));
    unsigned index = installed;
    std::from_chars(entry.data(), entry.data() + entry.size(), index);
    if (index >= installed && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
    if (!seen.insert(entry).second) return 0;
  }
  return static_cast<int>(seen.size());
}

}  // namespace hone::backends::cuda
