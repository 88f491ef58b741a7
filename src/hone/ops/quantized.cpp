#include "hone/ops/quantized.h"

#include "hone/ops/views.h"

namespace hone::ops {

QuantizedWeight::QuantizedWeight(const Tensor& weight, Quantization kind, int64_t block_size)
    : matrix_(allocate(weight, kind, block_size)),
      forward_(matrix_, /*transposed=*/true),
      backward_(matrix_, /*transposed=*/false) {
  if (!weight.is_meta()) kernels::cpu::quantize(matrix_of(weight.contiguous()), matrix_);
}

kernels::QuantizedMatrix QuantizedWeight::allocate(const Tensor& weight, Quantization kind,
                                                   int64_t block_size) {
  kernels::QuantizedMatrix matrix{kind, weight.size(0), weight.size(1),
                                  kind == Quantization::kNf4 ? block_size : weight.size(1)};
  codes_ = weight.new_empty({matrix.bytes_for(matrix.size())}, at::kByte);
  scales_ = weight.new_empty({matrix.blocks()}, at::kFloat);
  if (weight.is_meta()) return matrix;
  matrix.codes = codes_.data_ptr<uint8_t>();
  matrix.scales = floats_of(scales_);
  return matrix;
}

Tensor QuantizedWeight::expanded() const {
  Tensor values = scales_.new_empty({matrix_.rows, matrix_.cols});
  if (!values.is_meta()) kernels::cpu::dequantize(matrix_, rows_of(values));
  return values;
}

}  // namespace hone::ops
