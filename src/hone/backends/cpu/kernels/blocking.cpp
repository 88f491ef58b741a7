#include "hone/backends/cpu/kernels/blocking.h"

#include <unistd.h>

#include <numeric>

#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {
namespace {

// The deepest pass, in words. Deeper passes write the results fewer times but leave room for
// fewer rows. It is a constant because where a sum is cut changes its rounding.
constexpr int64_t kPassWords = 608;

// With fewer rows, a panel is used up before the next one has arrived.
constexpr int64_t kFewestBlockRows = 96;

// Half of the second-level cache holds the left rows; the rest, two panels and the results. But
// each block prepares the panels anew, which in a small cache would cost more than the misses.
int64_t most_block_rows() {
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return std::max<int64_t>(cache / 2 / (kPassWords * 4), 256);
}

}  // namespace

std::vector<Pass> plan_passes(std::span<const Term> terms, Type precision) {
  const int64_t limit = kPassWords * numbers_per_word(precision);
  std::vector<Pass> passes(1);
  int64_t used = 0;
  for (const Term& term : terms) {
    const int64_t total = term.left.cols;
    const int64_t even =
        term.right_codes ? kInt8Span : round_up(ceil_div(total, ceil_div(total, limit)), 32);
    for (int64_t first = 0; first < total; first += even) {
      const int64_t depth = std::min(even, total - first);
      const int64_t size = term.right_codes ? depth * numbers_per_word(precision) / 4 : depth;
      if (used + size > limit) {
        passes.emplace_back();
        used = 0;
      }
      passes.back().push_back({&term, first, depth});
      used += size;
    }
  }
  return passes;
}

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

}  // namespace hone::kernels::cpu
