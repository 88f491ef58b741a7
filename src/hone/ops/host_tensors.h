#pragma once

#include <span>

#include "hone/ops/options.h"
#include "hone/ops/tensor.h"

// Making tensors in main memory.
namespace hone::ops {

// Uninitialised fp32.
Tensor new_floats(at::IntArrayRef sizes);
inline Tensor new_floats_like(const Tensor& tensor) {
  return tensor.defined() ? new_floats(tensor.sizes()) : Tensor();
}
// The values of a contiguous one, or null for an undefined one.
float* floats_of(const Tensor& tensor);

Tensor index_tensor(std::span<const int32_t> values);  // int64
Tensor key_tensor(std::span<const uint64_t> keys);     // int64, with the same bits
Tensor float_tensor(std::span<const float> values);
Tensor double_tensor(std::span<const double> values);

at::ScalarType scalar_type_of(Precision precision);
Precision precision_of(const Tensor& tensor);

}  // namespace hone::ops
