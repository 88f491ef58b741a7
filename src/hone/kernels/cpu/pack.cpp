#include "hone/kernels/cpu/pack.h"

#include <algorithm>

#include "hone/kernels/cpu/threads.h"

namespace hone::kernels::cpu {
namespace {

// A factor narrower than a panel, such as a LoRA matrix, gets one narrow panel.
Panels layout(int64_t depth, int64_t cols, Type precision, const Word* data) {
  const int64_t width = std::clamp(round_up(cols, simd().lanes), simd().lanes, simd().panel_width);
  return {data, width, width * words_for(depth, precision)};
}

void pack_panel(const Matrix& right, Type precision, const Panels& panels, int64_t index,
                Word* out) {
  const int64_t col = index * panels.width;
  const Matrix panel = right.col_range(col, std::min(panels.width, right.cols - col));
  simd().to_words(panel.transposed(), precision, out + index * panels.panel_stride, 1,
                  panels.width);
}

// An odd number of cache lines, so that rows spread over all the sets of a cache.
int64_t left_stride(int64_t depth, Type precision) {
  constexpr int64_t kWordsPerLine = 16;
  return (ceil_div(words_for(depth, precision), kWordsPerLine) | 1) * kWordsPerLine;
}

bool is_readable_in_place(const Matrix& left) {
  // Down a column each step touches a new line; this many stay in the first-level cache.
  constexpr int64_t kShallow = 64;
  if (left.col_stride != 1) return left.cols <= kShallow;
  // Slices of rows that are whole pages apart compete for a few cache sets.
  constexpr int64_t kWordsPerPage = 1024;
  return left.row_stride % kWordsPerPage != 0 || left.cols <= kShallow;
}

}  // namespace

int64_t packed_size(int64_t depth, int64_t cols, Type precision) {
  const Panels panels = layout(depth, cols, precision, nullptr);
  return ceil_div(cols, panels.width) * panels.panel_stride;
}

Panels pack_right(const Matrix& right, Type precision, Word* out) {
  const Panels panels = layout(right.rows, right.cols, precision, out);
  for (int64_t i = 0; i * panels.width < right.cols; ++i) {
    pack_panel(right, precision, panels, i, out);
  }
  return panels;
}

int64_t left_size(int64_t rows, int64_t depth, Type precision) {
  return rows * left_stride(depth, precision);
}

LeftWords pack_left(const Matrix& left, Type precision, Word* spare) {
  if (precision == Type::kFloat32 && left.type == precision && is_readable_in_place(left)) {
    return {static_cast<const Word*>(left.data), left.row_stride, left.col_stride};
  }
  const int64_t stride = left_stride(left.cols, precision);
  simd().to_words(left, precision, spare, stride, 1);
  return {spare, stride, 1};
}

PackedMatrix::PackedMatrix(const Matrix& right, Type precision)
    : precision_(precision),
      words_(arena::buffer<Word>(packed_size(right.rows, right.cols, precision))),
      panels_(layout(right.rows, right.cols, precision, words_.get())) {
  parallel_ranges(ceil_div(right.cols, panels_.width), panels_.panel_stride,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i) {
                      pack_panel(right, precision, panels_, i, words_.get());
                    }
                  });
}

}  // namespace hone::kernels::cpu
