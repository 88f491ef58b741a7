#pragma once

#include <span>

#include "hone/kernels/matrix.h"
#include "hone/ops/tensor.h"

// Between tensors and the kernels' raw views. An undefined tensor gives an empty view.
namespace hone::ops {

kernels::Matrix matrix_of(const Tensor& tensor);
kernels::Rows rows_of(const Tensor& tensor);
float* floats_of(const Tensor& tensor);

// Uninitialised fp32, on the CPU.
Tensor new_floats(at::IntArrayRef sizes);
inline Tensor new_floats_like(const Tensor& tensor) {
  return tensor.defined() ? new_floats(tensor.sizes()) : Tensor();
}

Tensor index_tensor(std::span<const int32_t> values);
Tensor float_tensor(std::span<const float> values);

at::ScalarType scalar_type_of(kernels::Type type);

}  // namespace hone::ops
