#include "hone/backends/cpu/kernels/shared_rows.h"

#include "hone/backends/cpu/kernels/pack.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/error.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {

// A product may start at any of the rows, and its last tile is read whole.
RoundedRows::RoundedRows(int64_t rows, int64_t cols)
    : words_(arena::buffer<Word>(
          left_size(rows + simd().grain(Type::kBFloat16).rows, cols, Type::kBFloat16))),
      matrix_{words_.get(), Type::kBFloat16, rows, cols, 2 * left_stride(cols, Type::kBFloat16)} {}

void RoundedRows::fill(int64_t first, const Matrix& rows) const {
  const int64_t stride = matrix_.row_stride / 2;
  simd().to_words(rows, Type::kBFloat16, words_.get() + first * stride, stride, 1);
}

SharedRows::SharedRows(const RowSource& source, Type precision, Forms forms)
    : matrix_(source.stored) {
  const int64_t rows = matrix_.rows;
  const int64_t cols = matrix_.cols;
  const int64_t stride = left_stride(cols, Type::kFloat32);
  const bool rounds = forms.values && precision == Type::kBFloat16;
  if (!rounds && !forms.codes && !source.make) return;
  const profile::Zone zone("inputs of products", 6.0 * rows * cols);
  if (forms.codes) {
    require(matrix_.type == Type::kFloat32 && matrix_.col_stride == 1, "int8 needs rows in fp32");
    const int64_t bytes = 4 * left_stride(ceil_div(cols, 4), Type::kFloat32);
    const int64_t groups = ceil_div(cols, kInt8Group);
    bytes_ = arena::buffer<int8_t>(rows * bytes);
    scales_ = arena::buffer<Int8Scale>(rows * groups);
    codes_ = {bytes_.get(), bytes, scales_.get(), groups};
  }
  if (rounds) {
    rounded_ = RoundedRows(rows, cols);
    matrix_ = rounded_.matrix();
  } else if (forms.values && source.make) {
    made_ = arena::buffer<float>(rows * stride);
    matrix_ = {made_.get(), Type::kFloat32, rows, cols, stride};
  }
  parallel_ranges(rows, cols, [&](int64_t begin, int64_t end) {
    if (!source.make && !forms.codes) {
      rounded_.fill(begin, source.stored.row_range(begin, end - begin));
      return;
    }
    thread_local arena::Scratch<float> scratch;
    for (int64_t row = begin; row < end; ++row) {
      float* spare = made_ ? made_.get() + row * stride : scratch.reserve(stride);
      const Matrix part = source.part(row, 0, {spare, 1, cols, stride});
      if (rounds) rounded_.fill(row, part);
      if (forms.codes) simd().to_int8_rows(part, codes_.row_range(row, 1));
    }
  });
}

}  // namespace hone::kernels::cpu
