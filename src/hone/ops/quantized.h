#pragma once

#include <functional>

#include "hone/ops/quantized_matrix.h"
#include "hone/ops/tensor.h"

namespace hone::ops {

// A frozen [rows, cols] matrix in 4 or 8 bits. QuantizedMatrix describes the layout.
struct QuantizedWeight {
  Quantization kind = Quantization::kNf4;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t block_size = 0;
  Tensor codes;   // [bytes] of uint8
  Tensor scales;  // [blocks]

  // Only NF4 has a block size; int8 scales each row. A matrix without storage gives codes without.
  static QuantizedWeight of(const Tensor& matrix, Quantization kind, int64_t block_size);

  // The same numbers in the rows and columns that `cut` keeps of a matrix. Columns must be kept in
  // one of several equal runs.
  QuantizedWeight cut(const std::function<Tensor(const Tensor&)>& cut) const;
  // In fp32, for work outside a step.
  Tensor expanded() const;
  // For kernels.
  QuantizedMatrix matrix() const;
};

}  // namespace hone::ops
