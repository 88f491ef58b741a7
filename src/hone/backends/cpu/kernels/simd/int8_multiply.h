#pragma once

#include <cstring>

#include "hone/backends/cpu/kernels/simd/int8_codes.h"
#include "hone/backends/cpu/kernels/simd/multiply.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

// Two ways to add the products of four codes to each lane. Both are exact.
struct PlainDot {
  static constexpr int32_t kOffset = 0;
  static constexpr int kRows = 4;  // It needs more registers of its own.

  HWY_INLINE static Integers add(Integers sums, Integers left, Integers right) {
    const hn::Repartition<int8_t, Floats> codes;
    const auto a = hn::BitCast(codes, left);
    const auto b = hn::BitCast(codes, right);
#if HWY_TARGET <= HWY_AVX2
    // x86 wants one factor unsigned, and saturates each pair's sum, which 2 * 127 * 127 escapes.
    const hn::Repartition<int16_t, Floats> halves;
    const auto sizes = hn::BitCast(hn::RebindToUnsigned<decltype(codes)>(), hn::Abs(b));
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(halves, sizes, hn::IfNegativeThenNegOrUndefIfZero(b, a));
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kIntegers, pairs, hn::Set(halves, 1)));
#else
    return hn::SumOfMulQuadAccumulate(kIntegers, a, b, sums);
#endif
  }
};

#if HWY_TARGET <= HWY_AVX2
// In assembly, since Highway has VNNI only with other instructions that not all its CPUs have.
struct VnniDot {
  static constexpr int32_t kOffset = 128;  // The right factor must be unsigned.
  static constexpr int kRows = kTileRows;

  HWY_ATTR HWY_INLINE static Integers add(Integers sums, Integers left, Integers right) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(right.raw), "x"(left.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(right.raw), "v"(left.raw));
#endif
    return sums;
  }
};
#endif

template <int kRows>
using Int8Totals = std::array<std::array<float, kPanelWidth>, kRows>;

// The integers of one group fill the registers, so the totals wait in the first-level cache.
template <class Dot, int kRows>
HWY_INLINE void add_group(const Int8Rows& left, const Word* right, int64_t depth, bool is_first,
                          std::array<Prefetcher, 2>& prefetchers, Int8Totals<kRows>& totals) {
  std::array<std::array<Integers, kTileVectors>, kRows> sums;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const int32_t start = Dot::kOffset != 0 ? left.scales[r * left.scales_stride].correction : 0;
#pragma GCC unroll 8
    for (Integers& sum : sums[r]) sum = hn::Set(kIntegers, start);
  }
  const int8_t* codes = left.codes;
#pragma GCC unroll 1
  for (const int8_t* end = codes + depth; codes < end;) {
    prefetchers[0].next_line();
    prefetchers[1].next_line();
#pragma GCC unroll 4
    for (int step = 0; step < kStepsPerPrefetch; ++step, codes += 4, right += kPanelWidth) {
      std::array<Integers, kTileVectors> row;
#pragma GCC unroll 8
      for (int v = 0; v < kTileVectors; ++v)
        row[v] = hn::BitCast(kIntegers, load(right + v * kLanes));
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        int32_t word = 0;
        std::memcpy(&word, codes + r * left.stride, sizeof word);
        const Integers four = hn::Set(kIntegers, word);
#pragma GCC unroll 8
        for (int v = 0; v < kTileVectors; ++v) sums[r][v] = Dot::add(sums[r][v], four, row[v]);
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const Vec scale = broadcast(left.scales[r * left.scales_stride].scale);
#pragma GCC unroll 8
    for (int v = 0; v < kTileVectors; ++v) {
      float* total = &totals[r][v * kLanes];
      const Vec sum = hn::ConvertTo(kFloats, sums[r][v]);
      store(is_first ? hn::Mul(sum, scale) : hn::MulAdd(sum, scale, load(total)), total);
    }
  }
}

// It stores nothing before the first group's end: the last tile's results are still on their way.
template <class Dot, int kRows>
HWY_NOINLINE void sum_groups(const Int8Factors& factors, int64_t row,
                             std::array<Prefetcher, 2>& prefetchers, Int8Totals<kRows>& totals) {
  const Int8Rows left = factors.left.row_range(row, kRows);
  for (int64_t first = 0; first < factors.depth; first += kInt8Group) {
    add_group<Dot, kRows>(left.from(first), factors.panel + first / 4 * kPanelWidth,
                          HWY_MIN(factors.depth - first, kInt8Group), first == 0, prefetchers,
                          totals);
    asm("" : "+m"(totals));  // Or the compiler tries to keep them in registers too.
  }
}

struct Int8Product {
  std::span<const Int8Factors> sum;
  std::span<const Factors> more;
  Type precision;  // Of those.
  const Epilogue& epilogue;
  const Rows& out;
  std::array<Prefetcher, 2> prefetchers;  // Of a tile's results, and of the next panel.
};

// Adds the other terms, such as LoRA's, and writes the tile.
template <int kRows, bool kPairs>
HWY_NOINLINE void finish_int8_tile(const Int8Product& product, int64_t row,
                                   const Int8Totals<kRows>& sums) {
  Tile<kRows, kTileVectors, kPairs> tile;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kTileVectors; ++i) {
    tile.sums[i / kTileVectors][i % kTileVectors] =
        load(&sums[i / kTileVectors][i % kTileVectors * kLanes]);
  }
  for (const auto& [left, right, words] : product.more) {
    const Word* own = left.data + row * left.row_stride;
    for (int64_t word = 0; word < words; ++word)
      tile.step(own + word * left.depth_stride, left.row_stride, right.data + word * right.width);
  }
  tile.finish(product.epilogue, product.out, row, 0);
}

// Gives the rows that it took, which are at most those that are left.
template <class Dot, int kRows = Dot::kRows>
int64_t multiply_int8_tile(Int8Product& product, int64_t row) {
  const Rows out = product.out;
  if constexpr (kRows > 1) {
    if (out.rows - row < kRows) return multiply_int8_tile<Dot, kRows - 1>(product, row);
  }
  const Rows& cold = product.epilogue.addend.data != nullptr ? product.epilogue.addend : out;
  product.prefetchers[0] = {
      {reinterpret_cast<const char*>(cold[row]), out.cols * 4, cold.stride * 4, kRows}};
  alignas(64) Int8Totals<kRows> sums;
  alignas(64) Int8Totals<kRows> totals;
  for (const Int8Factors& factors : product.sum) {
    sum_groups<Dot, kRows>(factors, row, product.prefetchers, totals);
    const bool is_first = &factors == product.sum.data();
    const float* scales = factors.scales;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kTileVectors; ++i) {
      const int r = i / kTileVectors;
      const int64_t col = i % kTileVectors * kLanes;
      const Vec before = is_first ? hn::Zero(kFloats) : load(&sums[r][col]);
      store(hn::MulAdd(load(&totals[r][col]), load(scales + col), before), &sums[r][col]);
    }
  }
  product.precision == Type::kBFloat16 ? finish_int8_tile<kRows, true>(product, row, sums)
                                       : finish_int8_tile<kRows, false>(product, row, sums);
  return kRows;
}

template <class Dot>
void multiply_int8(std::span<const Int8Factors> sum, std::span<const Factors> more, Type precision,
                   const Epilogue& epilogue, const Rows& out, Upcoming upcoming) {
  Int8Product product{sum, more, precision, epilogue, out, {Prefetcher{}, Prefetcher{upcoming}}};
  for (int64_t row = 0; row < out.rows;) row += multiply_int8_tile<Dot>(product, row);
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
