#include "hone/backends/cpu/kernels/int8_matrix.h"

#include <algorithm>
#include <bit>

#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {

Int8Matrix::Int8Matrix(const Matrix& right, int bits)
    : bits_(bits),
      depth_(round_up(right.rows, kInt8Block)),
      cols_(round_up(right.cols, simd().panel_width)),
      words_(arena::buffer<Word>(words_in(depth_) * cols_)),
      scales_(arena::buffer<float>(ceil_div(depth_, kInt8Span) * cols_)) {
  const int64_t width = simd().panel_width;
  const int64_t panels = cols_ / width;
  if (bits == 4) group_scales_ = arena::buffer<float>(ceil_div(depth_, kInt8Group) * cols_);
  parallel_tasks(ceil_div(depth_, kInt8Span) * panels,
                 [&](int64_t i) { fill(right, i / panels * kInt8Span, i % panels * width); });
}

void Int8Matrix::fill(const Matrix& right, int64_t first, int64_t col) {
  const int64_t width = simd().panel_width;
  const int64_t cols = std::min(width, right.cols - col);
  const Matrix part =
      right.row_range(first, std::min(kInt8Span, right.rows - first)).col_range(col, cols);
  const int64_t words = words_in(span_depth(first));
  const int64_t stride = span_depth(first) + 16;  // An odd number of cache lines.
  thread_local arena::Scratch<float> scratch;
  float* columns = scratch.reserve(width * (stride + words));  // [width, depth]
  Word* codes = columns + width * stride;                      // [width, words]
  simd().to_words(part.transposed(), Type::kFloat32, columns, stride, 1);
  std::fill(columns + cols * stride, codes, 0.F);
  for (int64_t i = 0; i < width; ++i) {
    float* column = columns + i * stride;
    float& scale = scales_at(first, col)[i];
    if (bits_ == 8) {
      scale =
          simd().to_int8_column(column, part.rows, reinterpret_cast<int8_t*>(codes + i * words));
    } else {
      scale = 1.F / 16 / kInt8Block;
      code_in_4_bits(column, part.rows, group_scales_at(first, col) + i, codes + i * words);
    }
  }
  simd().to_words({codes, Type::kFloat32, width, words, words, 1}, Type::kFloat32,
                  words_at(first, col), 1, width);
}

void Int8Matrix::code_in_4_bits(float* column, int64_t depth, float* scales, Word* out) const {
  for (int64_t first = 0; first < depth; first += kInt8Group, scales += simd().panel_width) {
    const int64_t count = std::min(kInt8Group, depth - first);
    std::array<uint32_t, kInt8Group / 4> fours{};
    *scales = simd().to_int4_column(column + first, count, reinterpret_cast<int8_t*>(fours.data()));
    for (int64_t word = 0; word < words_in(round_up(count, kInt8Block)); ++word)
      *out++ = std::bit_cast<Word>(fours[2 * word] >> 4 | fours[2 * word + 1]);
  }
}

float* Int8Matrix::group_scales_at(int64_t first, int64_t col) const {
  if (!group_scales_) return nullptr;
  return group_scales_.get() + col * ceil_div(depth_, kInt8Group) +
         first / kInt8Group * simd().panel_width;
}

Word* Int8Matrix::words_at(int64_t first, int64_t col) const {
  return words_.get() + words_in(col * depth_ + first * simd().panel_width);
}

float* Int8Matrix::scales_at(int64_t first, int64_t col) const {
  return scales_.get() + first / kInt8Span * cols_ + col;
}

Int8Factors Int8Matrix::times(const Int8Rows& left, int64_t first, int64_t col) const {
  return {left.from(first), words_at(first, col), scales_at(first, col), span_depth(first),
          group_scales_at(first, col)};
}

Upcoming Int8Matrix::memory(int64_t first, int64_t col) const {
  return {reinterpret_cast<const char*>(words_at(first, col)),
          4 * words_in(span_depth(first)) * simd().panel_width, 0, 1};
}

}  // namespace hone::kernels::cpu
