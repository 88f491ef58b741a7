#pragma once

#include "hone/backends/cpu/kernels/simd/int8_dots.h"
#include "hone/backends/cpu/kernels/simd/multiply.h"
#include "hone/backends/cpu/kernels/simd/tables.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

template <int kRows>
using Int8Totals = std::array<float, kRows * kPanelWidth>;

// Of a tile's results, and of the next panel. With few rows, that must come faster.
struct Int8Prefetchers {
  Prefetcher results;
  Prefetcher next_panel;
  int64_t pace = 1;

  HWY_INLINE void step() {
    results.next_line();
    next_panel.next_lines(pace);
  }
};

// totals += sum(row, vector) * the group's scales
template <int kRows, int kBitsOfCode, class Sum>
HWY_INLINE void add_scaled_group(const Int8Factors& factors, const Int8Rows& left, int64_t first,
                                 const Sum& sum, Int8Totals<kRows>& totals) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const Vec of_row = broadcast(left.scales[r * left.scales_stride].scale);
#pragma GCC unroll 8
    for (int v = 0; v < kTileVectors; ++v) {
      Vec scale = of_row;
      if constexpr (kBitsOfCode == 4)
        scale = hn::Mul(scale,
                        load(factors.group_scales + first / kInt8Group * kPanelWidth + v * kLanes));
      float* total = &totals[r * kPanelWidth + v * kLanes];
      const Vec value = hn::ConvertTo(kFloats, sum(r, v));
      store(first == 0 ? hn::Mul(value, scale) : hn::MulAdd(value, scale, load(total)), total);
    }
  }
}

// The integers of one group fill the registers, so the totals wait in the first-level cache.
template <class Dot, int kRows, int kBitsOfCode>
HWY_INLINE void add_group(const Int8Factors& factors, const Int8Rows& left, int64_t first,
                          Int8Prefetchers& prefetchers, Int8Totals<kRows>& totals) {
  using Right = EightCodes<kBitsOfCode>;
  IntegerTile<Dot, kRows> tile;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const int32_t start = Dot::kOffset != 0 ? left.scales[r * left.scales_stride].correction : 0;
#pragma GCC unroll 8
    for (Integers& sum : tile.sums[r]) sum = hn::Set(kIntegers, start);
  }
  const int8_t* codes = left.codes;
  const Word* right = factors.panel + first / 8 * Right::kWords;
#pragma GCC unroll 1
  for (const int8_t* end = codes + HWY_MIN(factors.depth - first, kInt8Group); codes < end;) {
    prefetchers.step();
#pragma GCC unroll 2
    for (int step = 0; step < kStepsPerPrefetch / 2; ++step, codes += 8, right += Right::kWords)
      tile.add_eight(codes, left.stride, Right{right});
  }
  add_scaled_group<kRows, kBitsOfCode>(
      factors, left, first, [&](int r, int v) HWY_ATTR { return tile.sum(r, v); }, totals);
}

// It stores nothing before the first group's end: the last tile's results are still on their way.
template <class Dot, int kRows, int kBitsOfCode>
HWY_NOINLINE HWY_FLATTEN void sum_groups(const Int8Factors& factors, int64_t row,
                                         Int8Prefetchers& prefetchers, Int8Totals<kRows>& totals) {
  const Int8Rows left = factors.left.row_range(row, kRows);
  for (int64_t first = 0; first < factors.depth; first += kInt8Group) {
    add_group<Dot, kRows, kBitsOfCode>(factors, left.from(first), first, prefetchers, totals);
    asm("" : "+m"(totals));  // Or the compiler tries to keep them in registers too.
  }
}

struct Int8Product {
  std::span<const Int8Factors> sum;
  std::span<const Factors> more;
  Type precision;  // Of those.
  const Epilogue& epilogue;
  const Rows& out;
  Int8Prefetchers prefetchers;

  // So that the next panel has arrived when tiles of so many rows have used this one.
  void set_pace(int64_t tile_rows) {
    int64_t steps = 0;
    for (const Int8Factors& factors : sum) steps += factors.depth / (4 * kStepsPerPrefetch);
    prefetchers.pace =
        ceil_div(prefetchers.next_panel.lines(), steps * ceil_div(out.rows, tile_rows));
  }

  // Of all terms in integers. sum_term(factors, totals) leaves out the columns' scales.
  template <int kRows, class SumTerm>
  HWY_INLINE void sum_terms(int64_t row, const SumTerm& sum_term, Int8Totals<kRows>& sums) {
    const Rows& cold = epilogue.addend.data != nullptr ? epilogue.addend : out;
    prefetchers.results = {
        {reinterpret_cast<const char*>(cold[row]), out.cols * 4, cold.stride * 4, kRows}};
    alignas(64) Int8Totals<kRows> totals;
    for (const Int8Factors& factors : sum) {
      sum_term(factors, totals);
      const bool is_first = &factors == sum.data();
      const float* scales = factors.scales;
#pragma GCC unroll 32
      for (int64_t at = 0; at < kRows * kPanelWidth; at += kLanes) {
        const Vec before = is_first ? hn::Zero(kFloats) : load(&sums[at]);
        store(hn::MulAdd(load(&totals[at]), load(scales + at % kPanelWidth), before), &sums[at]);
      }
    }
  }
};

// Adds the other terms, such as LoRA's, and writes the tile.
template <int kRows, bool kPairs>
HWY_NOINLINE void finish_int8_tile(const Int8Product& product, int64_t row, const float* sums) {
  Tile<kRows, kTileVectors, kPairs> tile;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kTileVectors; ++i)
    tile.sums[i / kTileVectors][i % kTileVectors] = load(sums + i * kLanes);
  for (const auto& [left, right, words] : product.more) {
    const Word* own = left.data + row * left.row_stride;
    for (int64_t word = 0; word < words; ++word)
      tile.step(own + word * left.depth_stride, left.row_stride, right.data + word * right.width);
  }
  tile.finish(product.epilogue, product.out, row, 0);
}

template <int kRows>
HWY_INLINE void finish_int8_rows(const Int8Product& product, int64_t row, const float* sums) {
  product.precision == Type::kBFloat16 ? finish_int8_tile<kRows, true>(product, row, sums)
                                       : finish_int8_tile<kRows, false>(product, row, sums);
}

// From `row` to the end.
template <class Dot, int kRows = Dot::kRows>
void multiply_int8_tiles(Int8Product& product, int64_t row) {
  for (; row + kRows <= product.out.rows; row += kRows) {
    const auto sum_term = [&](const Int8Factors& factors, Int8Totals<kRows>& totals) HWY_ATTR {
      factors.group_scales != nullptr
          ? sum_groups<Dot, kRows, 4>(factors, row, product.prefetchers, totals)
          : sum_groups<Dot, kRows, 8>(factors, row, product.prefetchers, totals);
    };
    alignas(64) Int8Totals<kRows> sums;
    product.sum_terms<kRows>(row, sum_term, sums);
    finish_int8_rows<kRows>(product, row, sums.data());
  }
  if constexpr (kRows > 1) {
    if (row < product.out.rows) multiply_int8_tiles<Dot, kRows - 1>(product, row);
  }
}

template <class Dot>
void multiply_int8(std::span<const Int8Factors> sum, std::span<const Factors> more, Type precision,
                   const Epilogue& epilogue, const Rows& out, Upcoming upcoming) {
  Int8Product product{sum, more, precision, epilogue, out, {.next_panel = {upcoming}}};
  product.set_pace(Dot::kRows);
  multiply_int8_tiles<Dot>(product, 0);
}

#if HWY_TARGET == HWY_AVX3_ZEN4
// Only the integers come from the tile registers, so the results have the same bits as VNNI's.
inline void multiply_int8_on_tiles(SumOnTiles sum_on_tiles, Int8Product product) {
  constexpr int kRows = kInt8TileRows;
  constexpr int kFinishedRows = 4;
  const bool has_whole_bytes = product.sum[0].group_scales == nullptr;
  product.set_pace(kRows);
  int64_t row = 0;
  for (; has_whole_bytes && row + kRows <= product.out.rows; row += kRows) {
    const auto sum_term = [&](const Int8Factors& factors, Int8Totals<kRows>& totals) HWY_ATTR {
      for (int64_t first = 0; first < factors.depth; first += kInt8Group) {
        const Int8Rows left = factors.left.row_range(row, kRows).from(first);
        alignas(64) std::array<int32_t, kRows * kPanelWidth> integers;
        sum_on_tiles(left, factors.panel + first / 4 * kPanelWidth,
                     HWY_MIN(factors.depth - first, kInt8Group), integers.data());
        for (int step = 0; step < kInt8Group / (4 * kStepsPerPrefetch); ++step)
          product.prefetchers.step();
        const auto corrected = [&](int r, int v) HWY_ATTR {
          return hn::Add(hn::Load(kIntegers, &integers[r * kPanelWidth + v * kLanes]),
                         hn::Set(kIntegers, left.scales[r * left.scales_stride].correction));
        };
        add_scaled_group<kRows, 8>(factors, left, first, corrected, totals);
      }
    };
    alignas(64) Int8Totals<kRows> sums;
    product.sum_terms<kRows>(row, sum_term, sums);
    for (int r = 0; r < kRows; r += kFinishedRows)
      finish_int8_rows<kFinishedRows>(product, row + r, &sums[r * kPanelWidth]);
  }
  multiply_int8_tiles<VnniDot>(product, row);
}
#endif

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
