#pragma once

#include "hone/backends/cuda/kernels/program.h"
#include "hone/ops/tensor.h"

namespace hone::backends::cuda {

// Turns tensors into one kernel's arguments, and launches it. An undefined tensor is no argument.
class Launcher {
 public:
  // A vector is one row.
  kernels::gpu::Rows rows(const Tensor& tensor);
  template <class T>
  T* flat(const Tensor& tensor) {
    return static_cast<T*>(address(tensor));
  }
  // A count of values that the kernel takes in packs.
  int width(int64_t values);
  // The values of a pack, with the arguments so far.
  int pack() const { return is_wide_ ? kernels::gpu::kWide : 1; }

  // With as many threads to a block as `values` can keep busy.
  void launch(const kernels::gpu::Program& program, int64_t blocks, int64_t values);
  void launch_flat(const kernels::gpu::Program& program, int64_t values);

 private:
  friend class Copies;

  void* address(const Tensor& tensor);

  bool is_wide_ = true;
  int64_t bytes_ = 0;
};

}  // namespace hone::backends::cuda
