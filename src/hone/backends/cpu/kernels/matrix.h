#pragma once

#include <cstddef>
#include <cstdint>

#include "hone/base/integers.h"
#include "hone/ops/int8.h"
#include "hone/ops/options.h"
#include "hone/ops/quantized_matrix.h"

namespace hone::kernels {

using Type = ops::Precision;
using ops::Activation;
using ops::AdamWStep;
using ops::dropout_threshold;
using ops::is_kept;
using ops::kInt8Block;
using ops::kInt8Group;
using ops::kInt8Span;
using ops::kNf4Levels;
using ops::NormKind;
using ops::Quantization;
using ops::QuantizedMatrix;

constexpr int64_t size_of(Type type) { return type == Type::kFloat32 ? 4 : 2; }

// A read-only view. Strides count elements, and one of the two is 1.
struct Matrix {
  const void* data = nullptr;
  Type type = Type::kFloat32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  Matrix transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }

  Matrix row_range(int64_t first, int64_t count) const {
    const auto* start = static_cast<const std::byte*>(data) + first * row_stride * size_of(type);
    return {start, type, count, cols, row_stride, col_stride};
  }
  Matrix col_range(int64_t first, int64_t count) const {
    return transposed().row_range(first, count).transposed();
  }
};

// A view of fp32 rows, such as one row of activations per token.
struct Rows {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data == nullptr ? data : data + row * stride; }

  Rows row_range(int64_t first, int64_t count) const {
    return {(*this)[first], count, cols, stride};
  }
  Rows col_range(int64_t first, int64_t count) const {
    return {data == nullptr ? data : data + first, rows, count, stride};
  }
  Matrix matrix() const { return {data, Type::kFloat32, rows, cols, stride, 1}; }
};

}  // namespace hone::kernels
