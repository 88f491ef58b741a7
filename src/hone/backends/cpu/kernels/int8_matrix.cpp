#include "hone/backends/cpu/kernels/int8_matrix.h"

#include <algorithm>

#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {

Int8Matrix::Int8Matrix(const Matrix& right)
    : depth_(round_up(right.rows, kInt8Block)),
      cols_(round_up(right.cols, simd().panel_width)),
      words_(arena::buffer<Word>(depth_ / 4 * cols_)),
      scales_(arena::buffer<float>(ceil_div(depth_, kInt8Span) * cols_)) {
  const int64_t width = simd().panel_width;
  const int64_t panels = cols_ / width;
  parallel_tasks(ceil_div(depth_, kInt8Span) * panels,
                 [&](int64_t i) { fill(right, i / panels * kInt8Span, i % panels * width); });
}

void Int8Matrix::fill(const Matrix& right, int64_t first, int64_t col) {
  const int64_t width = simd().panel_width;
  const int64_t cols = std::min(width, right.cols - col);
  const Matrix part =
      right.row_range(first, std::min(kInt8Span, right.rows - first)).col_range(col, cols);
  const int64_t words = span_depth(first) / 4;
  const int64_t stride = span_depth(first) + 16;  // An odd number of cache lines.
  thread_local arena::Scratch<float> scratch;
  float* columns = scratch.reserve(width * (stride + words));  // [width, depth]
  Word* codes = columns + width * stride;                      // [width, words]
  simd().to_words(part.transposed(), Type::kFloat32, columns, stride, 1);
  std::fill(columns + cols * stride, codes, 0.F);
  for (int64_t i = 0; i < width; ++i) {
    scales_at(first, col)[i] = simd().to_int8_column(columns + i * stride, part.rows,
                                                     reinterpret_cast<int8_t*>(codes + i * words));
  }
  simd().to_words({codes, Type::kFloat32, width, words, words, 1}, Type::kFloat32,
                  words_at(first, col), 1, width);
}

Word* Int8Matrix::words_at(int64_t first, int64_t col) const {
  return words_.get() + (col * depth_ + first * simd().panel_width) / 4;
}

float* Int8Matrix::scales_at(int64_t first, int64_t col) const {
  return scales_.get() + first / kInt8Span * cols_ + col;
}

Int8Factors Int8Matrix::times(const Int8Rows& left, int64_t first, int64_t col) const {
  return {left.from(first), words_at(first, col), scales_at(first, col), span_depth(first)};
}

Upcoming Int8Matrix::memory(int64_t first, int64_t col) const {
  return {reinterpret_cast<const char*>(words_at(first, col)),
          span_depth(first) * simd().panel_width, 0, 1};
}

}  // namespace hone::kernels::cpu
