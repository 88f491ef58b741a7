#pragma once

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

// A right factor in 8 or 4 bits, laid out in panels. See ops/int8.h.
class Int8Matrix {
 public:
  explicit Int8Matrix(const Matrix& right, int bits = 8);

  // With the span that starts at `first`, in the panel that starts at `col`.
  Int8Factors times(const Int8Rows& left, int64_t first, int64_t col) const;
  Upcoming memory(int64_t first, int64_t col) const;

 private:
  void fill(const Matrix& right, int64_t first, int64_t col);
  void code_in_4_bits(float* column, int64_t depth, float* scales, Word* out) const;
  int64_t words_in(int64_t depth) const { return depth * bits_ / 32; }
  int64_t span_depth(int64_t first) const { return std::min(kInt8Span, depth_ - first); }
  Word* words_at(int64_t first, int64_t col) const;
  float* scales_at(int64_t first, int64_t col) const;
  float* group_scales_at(int64_t first, int64_t col) const;

  int bits_;
  int64_t depth_;  // In whole blocks.
  int64_t cols_;   // In whole panels.
  arena::Buffer<Word> words_;
  arena::Buffer<float> scales_;  // [spans, cols]
  arena::Buffer<float> group_scales_{nullptr,
                                     arena::release};  // In 4 bits: [panels, groups, width]
};

}  // namespace hone::kernels::cpu
