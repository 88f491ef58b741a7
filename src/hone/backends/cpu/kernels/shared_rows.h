#pragma once

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/row_source.h"
#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

// Room for activations in bf16, in the form that pack_left takes as it is.
class RoundedRows {
 public:
  RoundedRows() = default;
  RoundedRows(int64_t rows, int64_t cols);

  // Any thread may fill rows of its own.
  void fill(int64_t first, const Matrix& rows) const;
  const Matrix& matrix() const { return matrix_; }

 private:
  std::shared_ptr<Word> words_;
  Matrix matrix_;
};

// Activations that several products read, made and rounded once for all.
class SharedRows {
 public:
  struct Forms {
    bool values = true;  // Without them, matrix() may be only a shape.
    bool codes = false;  // For products in 8 bits. The source must be in fp32.
  };

  SharedRows(const RowSource& source, Type precision, Forms forms);

  const Matrix& matrix() const { return matrix_; }
  const Int8Rows& codes() const { return codes_; }

 private:
  Matrix matrix_;
  Int8Rows codes_;
  RoundedRows rounded_;
  arena::Buffer<float> made_{nullptr, arena::release};
  arena::Buffer<int8_t> bytes_{nullptr, arena::release};
  arena::Buffer<Int8Scale> scales_{nullptr, arena::release};
};

}  // namespace hone::kernels::cpu
