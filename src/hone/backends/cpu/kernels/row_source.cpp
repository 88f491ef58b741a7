#include "hone/backends/cpu/kernels/row_source.h"

#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

Matrix RowSource::part(int64_t row, int64_t col, const Rows& spare) const {
  if (!make) return stored.row_range(row, spare.rows).col_range(col, spare.cols);
  for (int64_t i = 0; i < spare.rows; ++i) make(row + i, col, spare.cols, spare[i]);
  return spare.matrix();
}

const float* floats_in(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
                       float* spare) {
  if (matrix.data == nullptr) return nullptr;
  const Matrix part = matrix.row_range(row, 1).col_range(col, count);
  if (part.type == Type::kFloat32) return static_cast<const float*>(part.data);
  simd().to_words(part, Type::kFloat32, spare, 0, 1);
  return spare;
}

RowSource dropped_rows(RowSource source, std::span<const uint64_t> keys, double rate) {
  const Matrix shape = source.stored;
  const auto make = [whole = std::move(source), keys, rate](int64_t row, int64_t col, int64_t count,
                                                            float* out) {
    // A column is added to its key's lower half.
    const uint64_t key = (keys[row] >> 32 << 32) | static_cast<uint32_t>(keys[row] + col);
    const float* values = floats_in(whole.part(row, col, {out, 1, count, count}), 0, 0, count, out);
    simd().dropout(values, key, rate, count, /*add=*/false, out);
  };
  return RowSource::made(shape.rows, shape.cols, make);
}

}  // namespace hone::kernels::cpu
