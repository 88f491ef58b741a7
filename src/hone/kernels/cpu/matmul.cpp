#include "hone/kernels/cpu/matmul.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/profile.h"
#include "hone/kernels/cpu/threads.h"

// A thread keeps a block of left rows in its second-level cache and streams the right factor past
// it, a panel at a time, fetching the next panel while it computes. Activations so stay with the
// core that made them, and the weights' trip from memory is hidden.
namespace hone::kernels::cpu {
namespace {

// The deepest pass, in words. Deeper passes write the results fewer times but leave room for
// fewer rows. It is a constant because where a sum is cut changes its rounding.
constexpr int64_t kPassWords = 608;

// With fewer rows, a panel is used up before the next one has arrived.
constexpr int64_t kFewestBlockRows = 96;

// Up to this many rows, packing a panel costs more than using it saves.
constexpr int64_t kMostDotRows = 2;

// Up to this many rows, a product is bound by reading its weights, as in decoding.
constexpr int64_t kMostStreamingRows = 12;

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

std::vector<Pass> plan_passes(std::span<const Term> terms, Type precision) {
  const int64_t limit = kPassWords * numbers_per_word(precision);
  std::vector<Pass> passes(1);
  int64_t used = 0;
  for (const Term& term : terms) {
    const int64_t total = term.left.cols;
    const int64_t even = round_up(ceil_div(total, ceil_div(total, limit)), 32);
    for (int64_t first = 0; first < total; first += even) {
      const int64_t depth = std::min(even, total - first);
      if (used + depth > limit) {
        passes.emplace_back();
        used = 0;
      }
      passes.back().push_back({&term, first, depth});
      used += depth;
    }
  }
  return passes;
}

Upcoming memory_of(const Slice& slice, int64_t col, int64_t cols) {
  if (const StoredFactor* packed = slice.term->packed) {
    return packed->memory({slice.first, slice.depth, col, cols});
  }
  const Matrix right = slice.right(col, cols);
  const Matrix runs = right.col_stride == 1 ? right : right.transposed();
  const int64_t size = size_of(runs.type);
  return {static_cast<const char*>(runs.data), runs.cols * size, runs.row_stride * size, runs.rows};
}

struct Block {
  int64_t row;
  int64_t rows;
  int64_t col;
  int64_t col_end;

  int64_t panel_cols(int64_t at) const { return std::min(simd().panel_width, col_end - at); }
};

Panels panel_of(const Slice& slice, const Block& block, int64_t col, Type precision, Word* spare) {
  const int64_t cols = block.panel_cols(col);
  if (const StoredFactor* packed = slice.term->packed) {
    const PanelPlace place{slice.first, slice.depth, col, cols, block.rows <= kMostStreamingRows};
    return packed->panel(place, precision, spare);
  }
  return pack_right(slice.right(col, cols), precision, spare);
}

// Adds one pass to a block of the result. `next` is the pass that follows, if any.
void multiply_pass(const Pass& pass, const Pass* next, const Block& block, Type precision,
                   const Rows& out, const Epilogue& epilogue) {
  thread_local arena::Scratch<Word> scratch;
  thread_local std::vector<Factors> sum;
  const int64_t width = simd().panel_width;
  int64_t size = 0;
  for (const Slice& slice : pass) {
    size +=
        left_size(block.rows, slice.depth, precision) + packed_size(slice.depth, width, precision);
  }
  Word* spare = scratch.reserve(size);
  sum.clear();
  for (const Slice& slice : pass) {
    sum.push_back({pack_left(slice.left(block.row, block.rows), precision, spare),
                   {},
                   words_for(slice.depth, precision)});
    spare += left_size(block.rows, slice.depth, precision);
  }

  for (int64_t col = block.col; col < block.col_end; col += width) {
    const int64_t cols = block.panel_cols(col);
    Word* panel = spare;
    for (size_t i = 0; i < pass.size(); ++i) {
      sum[i].right = panel_of(pass[i], block, col, precision, panel);
      panel += packed_size(pass[i].depth, width, precision);
    }
    Upcoming upcoming;
    if (col + width < block.col_end) {
      upcoming = memory_of(pass[0], col + width, block.panel_cols(col + width));
    } else if (next != nullptr) {
      upcoming = memory_of(next->front(), block.col, block.panel_cols(block.col));
    }
    const auto part = [&](const Rows& rows) {
      return rows.row_range(block.row, block.rows).col_range(col, cols);
    };
    const float* bias = epilogue.bias != nullptr ? epilogue.bias + col : nullptr;
    simd().multiply(sum, precision, {epilogue.scale, part(epilogue.addend), bias}, part(out),
                    upcoming);
  }
}

// Half of the second-level cache holds the left rows; the rest, two panels and the results. But
// each block prepares the panels anew, which in a small cache would cost more than the misses.
int64_t most_block_rows() {
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return std::max<int64_t>(cache / 2 / (kPassWords * 4), 256);
}

// Equal blocks, as many as a multiple of the threads: by rows where there are enough, since a
// thread then reads only rows that it wrote, and otherwise by columns too.
std::vector<Block> plan_blocks(int64_t rows, int64_t cols, Type precision) {
  const int64_t tile_rows = simd().grain(precision).rows;
  const int64_t threads = thread_count();
  const int64_t width = simd().panel_width;
  const int64_t panels = ceil_div(cols, width);
  const int64_t tiles = ceil_div(rows, tile_rows);
  int64_t down = ceil_div(rows, most_block_rows());
  if (rows / round_up(down, threads) >= kFewestBlockRows || panels < threads) {
    down = std::min(round_up(down, threads), tiles);
  }
  const int64_t across = std::min(panels, threads / std::gcd(down, threads));
  const auto row_at = [&](int64_t i) { return std::min(rows, tiles * i / down * tile_rows); };
  const auto col_at = [&](int64_t j) { return std::min(cols, panels * j / across * width); };
  std::vector<Block> blocks;
  for (int64_t i = 0; i < down; ++i) {
    for (int64_t j = 0; j < across; ++j) {
      blocks.push_back({row_at(i), row_at(i + 1) - row_at(i), col_at(j), col_at(j + 1)});
    }
  }
  return blocks;
}

bool suits_dots(const Term& term) {
  return term.left.rows <= kMostDotRows && term.left.col_stride == 1 &&
         term.right.row_stride == 1 && term.packed == nullptr;
}

void multiply_by_dots(std::span<const Term> terms, const Rows& out, const Epilogue& epilogue) {
  parallel_ranges(out.cols, terms[0].left.cols, [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < out.rows; ++row) {
      for (int64_t col = begin; col < end; ++col) {
        out[row][col] = (epilogue.bias != nullptr ? epilogue.bias[col] : 0) +
                        (epilogue.addend.data != nullptr ? epilogue.addend[row][col] : 0);
      }
      for (const Term& term : terms) {
        simd().add_dots(term.right.col_range(begin, end - begin).transposed(),
                        static_cast<const float*>(term.left.row_range(row, 1).data), epilogue.scale,
                        out[row] + begin);
      }
    }
  });
}

}  // namespace

void matmul(std::span<const Term> terms, Type precision, const Rows& out,
            const Epilogue& epilogue) {
  if (out.rows == 0 || out.cols == 0) return;
  for (const auto& [left, right, packed] : terms) {
    require(
        left.rows == out.rows && left.cols == right.rows && right.cols == out.cols && left.cols > 0,
        "matmul: [{}, {}] times [{}, {}] is not [{}, {}]", left.rows, left.cols, right.rows,
        right.cols, out.rows, out.cols);
    require(packed == nullptr || packed->serves(precision),
            "matmul: a factor was packed in another precision");
    profile::Zone::count(2.0 * out.rows * out.cols * left.cols,
                         (4.0 * left.rows + size_of(right.type) * right.cols) * left.cols);
  }
  profile::Zone::count(0, 4.0 * out.rows * out.cols);
  if (precision == Type::kFloat32 && std::ranges::all_of(terms, suits_dots)) {
    multiply_by_dots(terms, out, epilogue);
    return;
  }
  const std::vector<Pass> passes = plan_passes(terms, precision);
  const std::vector<Block> blocks = plan_blocks(out.rows, out.cols, precision);
  parallel_tasks(std::ssize(blocks), [&](int64_t block) {
    for (size_t i = 0; i < passes.size(); ++i) {
      multiply_pass(passes[i], i + 1 < passes.size() ? &passes[i + 1] : nullptr, blocks[block],
                    precision, out, i == 0 ? epilogue : Epilogue{epilogue.scale, out});
    }
  });
}

void add_column_sums(const Rows& values, float* sums) {
  // Fixed groups of rows: a thread reads the rows that it wrote, and no sum depends on the threads.
  constexpr int64_t kGroup = 128;
  const int64_t groups = ceil_div(values.rows, kGroup);
  const auto buffer = arena::buffer<float>(groups * values.cols);
  const Rows parts{buffer.get(), groups, values.cols, values.cols};
  parallel_ranges(groups, kGroup * values.cols, [&](int64_t begin, int64_t end) {
    std::fill(parts[begin], parts[end], 0.F);
    for (int64_t row = begin * kGroup; row < std::min(end * kGroup, values.rows); ++row) {
      simd().add(values[row], values.cols, parts[row / kGroup]);
    }
  });
  for (int64_t group = 0; group < groups; ++group) simd().add(parts[group], values.cols, sums);
}

}  // namespace hone::kernels::cpu
