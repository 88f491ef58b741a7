#pragma once

#include <array>
#include <span>

#include "hone/backends/cpu/kernels/simd/codes.h"
#include "hone/backends/cpu/kernels/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

// Depth steps between prefetches from memory: some 50 cycles, which leaves the fill buffers to
// the panel's own stream from the second-level cache.
constexpr int kStepsPerPrefetch = 4;

#ifdef HONE_ARM_BF16
constexpr bool kHasBf16 = true;

HWY_INLINE Vec add_pair_products(Vec a, Vec b, Vec sum) {
  asm(".arch armv8.2-a+bf16\nbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
  return sum;
}
#else
constexpr bool kHasBf16 = HWY_NATIVE_DOT_BF16;

HWY_INLINE Vec add_pair_products(Vec a, Vec b, Vec sum) {
  Vec unused = hn::Zero(kFloats);  // Only emulations of the instruction need a second sum.
  return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(kBFloats, a), hn::BitCast(kBFloats, b),
                                       sum, unused);
}
#endif

template <int kRows, int kVectors, bool kPairs>
struct Tile {
  using PanelRow = std::array<Vec, kVectors>;

  std::array<std::array<Vec, kVectors>, kRows> sums;

  // The outer product of one column of the left factor and one row of the panel.
  template <class Part, class Accumulate>
  HWY_INLINE void outer(const Word* left, int64_t row_stride, const PanelRow& right, Part part,
                        Accumulate accumulate) {
    PanelRow row;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) row[v] = part(right[v]);
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const Vec value = part(broadcast(left[r * row_stride]));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = accumulate(value, row[v], sums[r][v]);
    }
  }

  template <class T>
  HWY_INLINE void step(const Word* left, int64_t row_stride, const T* right) {
    PanelRow row;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) row[v] = load(right + v * kLanes);
    step(left, row_stride, row);
  }

  HWY_INLINE void step(const Word* left, int64_t row_stride, const PanelRow& right) {
    const auto whole = [](Vec word) HWY_ATTR { return word; };
    const auto multiply_add = [](Vec a, Vec b, Vec sum) HWY_ATTR { return hn::MulAdd(a, b, sum); };
    if constexpr (!kPairs) {
      outer(left, row_stride, right, whole, multiply_add);
    } else if constexpr (kHasBf16) {
      outer(left, row_stride, right, whole,
            [](Vec a, Vec b, Vec sum) HWY_ATTR { return add_pair_products(a, b, sum); });
    } else {
      const auto odd = [](Vec word) HWY_ATTR {
        return hn::PromoteOddTo(kFloats, hn::BitCast(kBFloats, word));
      };
      const auto even = [](Vec word) HWY_ATTR {
        return hn::PromoteEvenTo(kFloats, hn::BitCast(kBFloats, word));
      };
      outer(left, row_stride, right, odd, multiply_add);
      outer(left, row_stride, right, even, multiply_add);
    }
  }

  HWY_INLINE void finish(const Epilogue& epilogue, const Rows& out, int64_t row,
                         int64_t col) const {
    // A branch for each vector would show in a shallow product, such as attention's.
    const bool is_plain = epilogue.bias == nullptr && col + kVectors * kLanes <= out.cols;
    if (epilogue.addend.data != nullptr) {
      is_plain ? write<true, true>(epilogue, out, row, col)
               : write<false, true>(epilogue, out, row, col);
    } else {
      is_plain ? write<true, false>(epilogue, out, row, col)
               : write<false, false>(epilogue, out, row, col);
    }
  }

  // By value: a store might otherwise change what the next one reads, for all the compiler knows.
  template <bool kPlain, bool kAdds>
  HWY_INLINE void write(Epilogue epilogue, Rows out, int64_t row, int64_t col) const {
    const Vec scale = broadcast(epilogue.scale);
    const float* addend = kAdds ? epilogue.addend[row] + col : nullptr;
    float* result = out[row] + col;
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r, result += out.stride) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = v * kLanes;
        const int64_t count = kPlain || v + 1 < kVectors ? kLanes : out.cols - col - at;
        Vec value = kAdds ? hn::MulAdd(sums[r][v], scale, load(addend + at, count))
                          : hn::Mul(sums[r][v], scale);
        if (!kPlain && epilogue.bias != nullptr) {
          value = hn::Add(value, load(epilogue.bias + col + at, count));
        }
        store(value, result + at, count);
      }
      if constexpr (kAdds) addend += epilogue.addend.stride;
    }
  }
};

struct TiledProduct {
  std::span<const Factors> sum;
  const Epilogue& epilogue;
  const Rows& out;
  Prefetcher prefetcher;
};

template <int kRows, int kVectors, bool kPairs>
HWY_NOINLINE void multiply_tile(TiledProduct& product, int64_t row, int64_t col) {
  Tile<kRows, kVectors, kPairs> tile;
#pragma GCC unroll 16
  for (auto& sums : tile.sums) {
#pragma GCC unroll 8
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
  }
  // The tile's own results are fetched first, then what the next product needs.
  const Rows& addend = product.epilogue.addend;
  const Rows& cold = addend.data != nullptr ? addend : product.out;
  Prefetcher results{{reinterpret_cast<const char*>(cold[row] + col), kVectors * kLanes * 4,
                      cold.stride * 4, kRows}};
  for (const Factors& factors : product.sum) {
    const auto [data, row_stride, depth_stride] = factors.left;
    const int64_t width = factors.right.width;
    const Word* left = data + row * row_stride;
    const Word* right = factors.right.data + col / kPanelWidth * factors.right.panel_stride;
    int64_t words = factors.words;
    for (; words >= kStepsPerPrefetch; words -= kStepsPerPrefetch) {
      if (results.upcoming.runs > 0) {
        results.next_line();
      } else if (product.prefetcher.upcoming.runs > 0) {
        product.prefetcher.next_line();
      } else {
        break;
      }
#pragma GCC unroll 1
      for (int i = 0; i < kStepsPerPrefetch; ++i, left += depth_stride, right += width) {
        tile.step(left, row_stride, right);
      }
    }
    // Most steps run here. In pairs they need fewer instructions for the loop itself.
#pragma GCC unroll 2
    for (; words > 0; --words, left += depth_stride, right += width) {
      tile.step(left, row_stride, right);
    }
  }
  tile.finish(product.epilogue, product.out, row, col);
}

// The same sums in the same order, from panels of any type. The tile fetches its rows' share of
// the next panel, so that memory stays busy until the last tile.
template <int kRows, int kVectors, bool kPairs>
HWY_NOINLINE HWY_FLATTEN void stream_tile(TiledProduct& product, int64_t row) {
  Tile<kRows, kVectors, kPairs> tile;
  for (auto& sums : tile.sums) sums.fill(hn::Zero(kFloats));
  const Upcoming& next = product.prefetcher.upcoming;
  const char* ahead = next.runs > 0 ? next.run + next.run_bytes * row / product.out.rows
                                    : reinterpret_cast<const char*>(product.out.data);
  int64_t pace = ceil_div(next.run_bytes * kRows, product.out.rows * product.sum[0].words);
  for (const Factors& factors : product.sum) {
    const LeftWords& words = factors.left;
    const Word* left = words.data + row * words.row_stride;
    const auto add_panel = [&](const auto* right) HWY_ATTR {
      constexpr int64_t kLinesPerWord = ceil_div(kPanelWidth * sizeof(*right), Prefetcher::kLine);
      for (int64_t word = 0; word < factors.words; ++word, ahead += pace) {
        for (int64_t line = 0; line < kLinesPerWord; ++line) {
          __builtin_prefetch(ahead + line * Prefetcher::kLine, 0, 2);
        }
        tile.step(left, words.row_stride, right);
        left += words.depth_stride;
        right += factors.right.width;
      }
    };
    if constexpr (kPairs) {
      add_panel(factors.right.data);
    } else {
      with_elements({factors.right.data, factors.right.type}, add_panel);
    }
    pace = 0;
  }
  tile.finish(product.epilogue, product.out, row, 0);
}

// The same sums again, with a quantised weight's panel decoded in registers.
template <int kRows, bool kPairs>
HWY_NOINLINE HWY_FLATTEN void decoding_tile(TiledProduct& product, int64_t row) {
  Tile<kRows, kTileVectors, kPairs> tile;
  for (auto& sums : tile.sums) sums.fill(hn::Zero(kFloats));
  Prefetcher next_panel = product.prefetcher;
  for (const auto& [words, right, depth] : product.sum) {
    const Word* left = words.data + row * words.row_stride;
    const auto step = [&, rows = words](const auto& panel_row) HWY_ATTR {
      tile.step(left, rows.row_stride, panel_row);
      left += rows.depth_stride;
    };
    if (right.coding.scales != nullptr) {
      for_decoded_words<kPairs ? Type::kBFloat16 : Type::kFloat32>(right, depth, next_panel, step);
      continue;
    }
    with_elements({right.data, right.type}, [&](const auto* values) HWY_ATTR {
      for (int64_t word = 0; word < depth; ++word) step(values + word * right.width);
    });
  }
  product.prefetcher = next_panel;
  tile.finish(product.epilogue, product.out, row, 0);
}

// More rows would leave no registers for the codes and their scales.
template <bool kPairs, int kRows = 4>
HWY_INLINE void decoding_tiles(TiledProduct& product, int64_t row = 0) {
  for (; row + kRows <= product.out.rows; row += kRows) decoding_tile<kRows, kPairs>(product, row);
  if constexpr (kRows > 1) decoding_tiles<kPairs, kRows / 2>(product, row);
}

enum class Loop : uint8_t { kWords, kPairs, kStream, kStreamPairs };

constexpr bool streams(Loop loop) { return loop == Loop::kStream || loop == Loop::kStreamPairs; }

// Picks the tile that fits `rows` and what is left of the columns.
template <Loop kLoop, int kRows = kTileRows, int kVectors = kTileVectors>
HWY_INLINE void fitting_tile(TiledProduct& product, int64_t row, int64_t rows, int64_t col) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return fitting_tile<kLoop, kRows - 1, kVectors>(product, row, rows, col);
  }
  if constexpr (kVectors > 1) {
    if (product.out.cols - col <= (kVectors - 1) * kLanes) {
      return fitting_tile<kLoop, kRows, kVectors - 1>(product, row, rows, col);
    }
  }
  if constexpr (streams(kLoop)) {
    stream_tile<kRows, kVectors, kLoop == Loop::kStreamPairs>(product, row);
  } else {
    multiply_tile<kRows, kVectors, kLoop == Loop::kPairs>(product, row, col);
  }
}

template <Loop kLoop>
HWY_INLINE void all_tiles(TiledProduct& product) {
  // With fewer rows, a tile waits for its own sums, so the last two share theirs evenly.
  constexpr int64_t kFewestRows = 4;
  for (int64_t col = 0; col < product.out.cols; col += kPanelWidth) {
    int64_t row = 0;
    // So does a tile that is one vector wide, as a LoRA matrix may be, unless it is twice as tall.
    for (constexpr int kTall = 2 * kTileRows;
         !streams(kLoop) && product.out.cols <= kLanes && row + kTall <= product.out.rows;
         row += kTall)
      multiply_tile<kTall, 1, kLoop == Loop::kPairs>(product, row, 0);
    while (row < product.out.rows) {
      const int64_t rest = product.out.rows - row;
      const bool halves = rest > kTileRows && rest < kTileRows + kFewestRows;
      const int64_t rows = halves ? rest / 2 : HWY_MIN(rest, kTileRows);
      fitting_tile<kLoop>(product, row, rows, col);
      row += rows;
    }
  }
}

inline void multiply(std::span<const Factors> sum, Type precision, const Epilogue& epilogue,
                     const Rows& out, Upcoming upcoming) {
  TiledProduct product{sum, epilogue, out, {upcoming}};
  const bool in_pairs = precision == Type::kBFloat16;
  bool widens = false;
  bool decodes = false;
  for (const Factors& factors : sum) {
    widens |= factors.right.type != Type::kFloat32;
    decodes |= factors.right.coding.scales != nullptr;
  }
  // At multiply_tile()'s pace, so few tiles would fetch little of a packed weight's next panel.
  const bool waits_for_memory = out.rows <= kMostStreamingRows && out.cols <= kPanelWidth &&
                                upcoming.runs == 1 && upcoming.run_stride == 0;
  if (decodes) {
    in_pairs ? decoding_tiles<true>(product) : decoding_tiles<false>(product);
  } else if (widens || waits_for_memory) {
    in_pairs ? all_tiles<Loop::kStreamPairs>(product) : all_tiles<Loop::kStream>(product);
  } else {
    in_pairs ? all_tiles<Loop::kPairs>(product) : all_tiles<Loop::kWords>(product);
  }
}

template <int kRows, class T>
HWY_INLINE void add_row_dots(const T* rows, int64_t stride, int64_t size, const float* x,
                             float scale, float* out) {
  std::array<Vec, kRows> sums;
  for (Vec& sum : sums) sum = hn::Zero(kFloats);
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec values = load(x + i, count);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(rows + (r + 2 * kRows) * stride + i);
      sums[r] = hn::MulAdd(load(rows + r * stride + i, count), values, sums[r]);
    }
  });
  for (int r = 0; r < kRows; ++r) out[r] += scale * hn::ReduceSum(kFloats, sums[r]);
}

// Decoding is bound by memory, so it reads the weights once, where and as they are stored.
inline void add_dots(const Matrix& weights, const float* x, float scale, float* out) {
  constexpr int kRows = 4;  // Enough independent sums to hide the latency of an addition.
  with_elements(weights, [&](const auto* data) HWY_ATTR {
    const int64_t stride = weights.row_stride;
    int64_t row = 0;
    for (; row + kRows <= weights.rows; row += kRows) {
      add_row_dots<kRows>(data + row * stride, stride, weights.cols, x, scale, out + row);
    }
    for (; row < weights.rows; ++row) {
      add_row_dots<1>(data + row * stride, stride, weights.cols, x, scale, out + row);
    }
  });
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
