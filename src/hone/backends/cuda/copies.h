#pragma once

#include "hone/backends/cuda/backend.h"
#include "hone/backends/cuda/launcher.h"

namespace hone::backends::cuda {

// Gathers copies between matrices of any precision, and makes them in one launch.
class Copies {
 public:
  explicit Copies(const Cuda& backend) : uses_kernel_(backend.uses(Kernel::kCopy)) {}

  // to = factor * from + plus, where an undefined tensor is zeros. They must live until launch().
  void add(const Tensor& to, const Tensor& from, double factor = 1, const Tensor& plus = {});
  void launch();

 private:
  bool uses_kernel_;
  Launcher launcher_;
  kernels::gpu::Copy program_;
  int64_t blocks_ = 0;
};

}  // namespace hone::backends::cuda
