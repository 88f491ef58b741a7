#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/ops/host_tensors.h"

// From tensors to the kernels' raw views. An undefined tensor gives an empty view.
namespace hone::backends::cpu {

using ops::floats_of;
using ops::new_floats;
using ops::new_floats_like;

kernels::Matrix matrix_of(const Tensor& tensor);
kernels::Rows rows_of(const Tensor& tensor);
// Of a contiguous tensor of int64.
std::span<const uint64_t> keys_of(const Tensor& tensor);

}  // namespace hone::backends::cpu
