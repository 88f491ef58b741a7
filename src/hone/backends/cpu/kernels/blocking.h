#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "hone/backends/cpu/kernels/matmul.h"

// Cuts a product into passes along its depth, and its result into blocks.
namespace hone::kernels::cpu {

// A range of one term's depth.
struct Slice {
  const Term* term;
  int64_t first;
  int64_t depth;

  Matrix left(int64_t row, int64_t rows) const {
    return term->left.row_range(row, rows).col_range(first, depth);
  }
  Matrix right(int64_t col, int64_t cols) const {
    return term->right.row_range(first, depth).col_range(col, cols);
  }
};

// Slices whose products are summed in registers.
using Pass = std::vector<Slice>;

std::vector<Pass> plan_passes(std::span<const Term> terms, Type precision);

struct Block {
  int64_t row;
  int64_t rows;
  int64_t col;
  int64_t col_end;

  int64_t panel_cols(int64_t at) const { return std::min(simd().panel_width, col_end - at); }
};

// Equal blocks, as many as a multiple of the threads: by rows where there are enough, since a
// thread then reads only rows that it wrote, and otherwise by columns too.
std::vector<Block> plan_blocks(int64_t rows, int64_t cols, Type precision);

}  // namespace hone::kernels::cpu
