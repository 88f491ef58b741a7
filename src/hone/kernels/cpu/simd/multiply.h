#pragma once

#include <array>
#include <span>

#include "hone/kernels/cpu/simd/prefetch.h"
#include "hone/kernels/cpu/simd/words.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

// A tile of results stays in registers, beside one row of the panel and one broadcast value:
// 24 + 4 + 1 of 32 registers, or 12 + 2 + 1 of 16. Four AVX-512 vectors are also one head of 64.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_EMU128 ? 2 : 4;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;

// Depth steps between prefetches from memory: some 50 cycles, which leaves the fill buffers to
// the panel's own stream from the second-level cache.
constexpr int kStepsPerPrefetch = 4;

template <int kRows, int kVectors, bool kPairs>
struct Tile {
  std::array<std::array<Vec, kVectors>, kRows> sums;

  // The outer product of one column of the left factor and one row of the panel.
  template <class T, class Part, class Accumulate>
  HWY_INLINE void outer(const Word* left, int64_t row_stride, const T* right, Part part,
                        Accumulate accumulate) {
    std::array<Vec, kVectors> row;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) row[v] = part(load(right + v * kLanes));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec value = part(broadcast(left[r * row_stride]));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = accumulate(value, row[v], sums[r][v]);
    }
  }

  template <class T>
  HWY_INLINE void step(const Word* left, int64_t row_stride, const T* right) {
    const auto whole = [](Vec word) HWY_ATTR { return word; };
    const auto multiply_add = [](Vec a, Vec b, Vec sum) HWY_ATTR { return hn::MulAdd(a, b, sum); };
    if constexpr (!kPairs) {
      outer(left, row_stride, right, whole, multiply_add);
    } else if constexpr (HWY_NATIVE_DOT_BF16) {
      outer(left, row_stride, right, whole, [](Vec a, Vec b, Vec sum) HWY_ATTR {
        Vec unused = hn::Zero(kFloats);  // Only emulations of the instruction need a second sum.
        return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(kBFloats, a),
                                             hn::BitCast(kBFloats, b), sum, unused);
      });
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
    const Vec scale = broadcast(epilogue.scale);
    const float* bias = epilogue.bias;
    const Rows addend = epilogue.addend;
    const Rows result = out;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = col + v * kLanes;
        const int64_t count = v + 1 < kVectors ? kLanes : result.cols - at;
        Vec value = hn::Mul(sums[r][v], scale);
        if (bias != nullptr) value = hn::Add(value, load(bias + at, count));
        if (addend.data != nullptr) value = hn::Add(value, load(addend[row + r] + at, count));
        store(value, result.data + (row + r) * result.stride + at, count);
      }
    }
  }
};

struct Product {
  std::span<const Factors> sum;
  const Epilogue& epilogue;
  const Rows& out;
  Prefetcher prefetcher;
};

template <int kRows, int kVectors, bool kPairs>
HWY_NOINLINE void multiply_tile(Product& product, int64_t row, int64_t col) {
  Tile<kRows, kVectors, kPairs> tile;
#pragma GCC unroll 8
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
      } else {
        product.prefetcher.next_line();
      }
#pragma GCC unroll 1
      for (int i = 0; i < kStepsPerPrefetch; ++i, left += depth_stride, right += width) {
        tile.step(left, row_stride, right);
      }
    }
    for (; words > 0; --words, left += depth_stride, right += width) {
      tile.step(left, row_stride, right);
    }
  }
  tile.finish(product.epilogue, product.out, row, col);
}

// Leaves registers for widening, and cuts 8 rows evenly.
constexpr int kStreamingRows = 4;

// The same sums in the same order, from panels of any type, with the next one fetched as fast as
// this one is read.
template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void stream_tile(Product& product, int64_t row) {
  Tile<kRows, kVectors, false> tile;
  for (auto& sums : tile.sums) sums.fill(hn::Zero(kFloats));
  Prefetcher prefetcher = product.prefetcher;
  for (const Factors& factors : product.sum) {
    const LeftWords& words = factors.left;
    const Word* left = words.data + row * words.row_stride;
    with_elements({factors.right.data, factors.right.type}, [&](const auto* right) HWY_ATTR {
      constexpr int64_t kLinesPerPair =
          ceil_div(2 * kPanelWidth * sizeof(*right), Prefetcher::kLine);
      for (int64_t word = 0; word < factors.words; ++word) {
        for (int64_t line = 0; word % 2 == 0 && line < kLinesPerPair; ++line)
          prefetcher.next_line();
        tile.step(left, words.row_stride, right);
        left += words.depth_stride;
        right += factors.right.width;
      }
    });
  }
  product.prefetcher = prefetcher;
  tile.finish(product.epilogue, product.out, row, 0);
}

template <int kRows = kStreamingRows, int kVectors = kTileVectors>
HWY_INLINE void stream_fitting_tile(Product& product, int64_t row) {
  if constexpr (kRows > 1) {
    if (product.out.rows - row < kRows)
      return stream_fitting_tile<kRows - 1, kVectors>(product, row);
  }
  if constexpr (kVectors > 1) {
    if (product.out.cols <= (kVectors - 1) * kLanes)
      return stream_fitting_tile<kRows, kVectors - 1>(product, row);
  }
  stream_tile<kRows, kVectors>(product, row);
}

// Picks the tile that fits what is left of the rows and columns.
template <bool kPairs, int kRows = kTileRows, int kVectors = kTileVectors>
HWY_INLINE void multiply_fitting_tile(Product& product, int64_t row, int64_t col) {
  if constexpr (kRows > 1) {
    if (product.out.rows - row < kRows) {
      return multiply_fitting_tile<kPairs, kRows - 1, kVectors>(product, row, col);
    }
  }
  if constexpr (kVectors > 1) {
    if (product.out.cols - col <= (kVectors - 1) * kLanes) {
      return multiply_fitting_tile<kPairs, kRows, kVectors - 1>(product, row, col);
    }
  }
  multiply_tile<kRows, kVectors, kPairs>(product, row, col);
}

inline void multiply(std::span<const Factors> sum, Type precision, const Epilogue& epilogue,
                     const Rows& out, Upcoming upcoming) {
  Product product{sum, epilogue, out, {upcoming}};
  for (const Factors& factors : sum) {
    if (factors.right.type == Type::kFloat32) continue;
    for (int64_t row = 0; row < out.rows; row += kStreamingRows) stream_fitting_tile(product, row);
    return;
  }
  for (int64_t col = 0; col < out.cols; col += kPanelWidth) {
    for (int64_t row = 0; row < out.rows; row += kTileRows) {
      precision == Type::kBFloat16 ? multiply_fitting_tile<true>(product, row, col)
                                   : multiply_fitting_tile<false>(product, row, col);
    }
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
