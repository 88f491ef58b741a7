#include "hone/backends/cuda/launcher.h"

#include <algorithm>

#include "hone/backends/cuda/driver.h"
#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {

namespace gpu = kernels::gpu;

gpu::Rows Launcher::rows(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  require(!tensor.is_cpu() && tensor.dim() <= 2 && (tensor.stride(-1) == 1 || tensor.size(-1) == 1),
          "a GPU kernel needs contiguous rows on the GPU");
  const gpu::Rows all{static_cast<char*>(tensor.data_ptr()),
                      tensor.dim() == 2 ? tensor.stride(0) * tensor.element_size() : 0,
                      ops::precision_of(tensor)};
  is_wide_ &= tensor.size(-1) % gpu::kWide == 0 && all.stride % 16 == 0 &&
              reinterpret_cast<uintptr_t>(all.data) % 16 == 0;
  bytes_ += tensor.numel() * tensor.element_size();
  return all;
}

void* Launcher::address(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require(!tensor.is_cpu() && tensor.is_contiguous(),
          "a GPU kernel needs a contiguous tensor on the GPU");
  bytes_ += tensor.numel() * tensor.element_size();
  return tensor.data_ptr();
}

int Launcher::width(int64_t values) {
  is_wide_ &= values % gpu::kWide == 0;
  return static_cast<int>(values);
}

void Launcher::launch(const gpu::Program& program, int64_t blocks, int64_t values) {
  if (blocks == 0) return;
  const int64_t packs = is_wide_ ? values / gpu::kWide : values;
  const auto threads = static_cast<int>(
      std::clamp<int64_t>(round_up(packs, gpu::kWarp), gpu::kWarp, gpu::kMostThreads));
  driver()->launch({program, blocks, threads, is_wide_, bytes_});
}

void Launcher::launch_flat(const gpu::Program& program, int64_t values) {
  launch(program, ceil_div(values, gpu::kValuesPerBlock), gpu::kValuesPerBlock);
}

}  // namespace hone::backends::cuda
