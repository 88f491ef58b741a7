#pragma once

#include "hone/backends/cuda/backend.h"
#include "hone/backends/cuda/storage.h"
#include "hone/base/integers.h"

namespace hone::backends::cuda {

// [rows, width], with rows that start at a cache line if they are in 16 bits.
inline Tensor new_aligned_rows(const Tensor& like, int64_t rows, int64_t width,
                               at::ScalarType type) {
  return like.new_empty({rows, round_up(width, 64)}, type).narrow(1, 0, width);
}

// LoRA's terms are part of a layer's own product, whose input has their columns behind its own. A
// kernel whose result may be such an input leaves room for them, and the product then copies
// nothing.
class SpareColumns {
 public:
  explicit SpareColumns(const Cuda& backend) : backend_(backend) {}

  // [rows, width] of `type`, for a kernel to fill.
  Tensor new_rows(const Tensor& like, int64_t width, at::ScalarType type);
  // The same as parts that are shaped `like` these, as a product's backward pass wants them.
  Tensors new_parts(const Tensors& like);
  // The same for a copy of `whole`, which widened() takes in its place as long as that is
  // unchanged.
  Tensor new_twin(const Tensor& whole, at::ScalarType type);
  // The parts side by side as `type`, followed by `spare` columns that are the caller's to fill.
  Tensor widened(std::span<const Tensor> parts, int64_t spare, at::ScalarType type);

 private:
  struct Twin {
    StorageMark original;
    int64_t version;  // Autograd adds further gradients in place.
    Tensor copy;
  };

  Tensor take_twin(const Tensor& whole);

  const Cuda& backend_;
  int64_t wanted_ = 0;  // The most that any product has asked for.
  // The last of new_rows(), with its width, until one product has taken its room.
  std::optional<std::pair<StorageMark, int64_t>> offered_;
  std::optional<Twin> twin_;  // The last of new_twin(), until the next product.
};

}  // namespace hone::backends::cuda
