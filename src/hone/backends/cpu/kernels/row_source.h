#pragma once

#include <functional>
#include <span>

#include "hone/backends/cpu/kernels/matrix.h"

namespace hone::kernels::cpu {

// Activations that are either stored, or made a few at a time where a kernel reads them. Those
// that are made stay in the first-level cache, and cost no pass over memory.
struct RowSource {
  // Writes `count` values of a row, from `col` on. Any thread may call it.
  using Make = std::function<void(int64_t row, int64_t col, int64_t count, float* out)>;

  Matrix stored;  // With `make`, only the shape.
  Make make = nullptr;

  static RowSource made(int64_t rows, int64_t cols, Make make) {
    return {{.rows = rows, .cols = cols}, std::move(make)};
  }

  // With the shape of `spare`, which it may fill.
  Matrix part(int64_t row, int64_t col, const Rows& spare) const;
};

// A kernel that reads part of each row, or pauses between rows, outruns the CPU's own prefetching.
// This fetches those values of a row that it will soon come to.
inline void prefetch_beyond(const Matrix& matrix, int64_t row, int64_t col, int64_t count) {
  constexpr int64_t kRowsAhead = 3;
  constexpr int64_t kLine = 64;
  if (matrix.data == nullptr || row + kRowsAhead >= matrix.rows) return;
  const auto* start =
      static_cast<const char*>(matrix.row_range(row + kRowsAhead, 1).col_range(col, count).data);
  for (int64_t byte = 0; byte < count * size_of(matrix.type); byte += kLine)
    __builtin_prefetch(start + byte, 0, 2);
}

// `count` values of a row in fp32: where they are, or in `spare`, which has room for whole vectors.
const float* floats_in(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* spare);

// With a key for each row.
RowSource dropped_rows(RowSource source, std::span<const uint64_t> keys, double rate);

}  // namespace hone::kernels::cpu
