#pragma once

#include <array>
#include <bit>

#include "hone/backends/cpu/kernels/simd/reductions.h"

// Turns and rounds the factors of products in 8 bits. All instruction sets do the same additions in
// the same order, and so give the same codes.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

constexpr hn::RebindToSigned<Floats> kIntegers;
using Integers = hn::Vec<decltype(kIntegers)>;

constexpr int64_t kBlockVectors = kInt8Block / kLanes;

template <int kDistance>
HWY_INLINE Vec butterfly_within(Vec x) {
  const auto is_upper = hn::TestBit(hn::Iota(kIntegers, 0), hn::Set(kIntegers, kDistance));
  const Vec signs = hn::IfThenElse(hn::RebindMask(kFloats, is_upper), broadcast(-1), broadcast(1));
  if constexpr (kDistance == 1) return hn::MulAdd(x, signs, hn::Reverse2(kFloats, x));
  if constexpr (kDistance == 2) return hn::MulAdd(x, signs, hn::Shuffle1032(x));
#if HWY_MAX_BYTES > 16
  if constexpr (kDistance == 4 && kLanes > 4)
    return hn::MulAdd(x, signs, hn::SwapAdjacentBlocks(x));
  if constexpr (kDistance == 8 && kLanes > 8)
    return hn::MulAdd(x, signs, hn::ConcatLowerUpper(kFloats, x, x));
#endif
  return x;
}

// `highest` rises to the largest size. It is kept as bits, among which NaN is the largest.
HWY_INLINE void turn_block(const float* x, int64_t count, float* out, Integers& highest) {
  alignas(64) static constexpr auto kSigns = [] {
    std::array<float, kInt8Block> signs{};
    for (int i = 0; i < kInt8Block; ++i) signs[i] = ops::int8_sign(i);
    return signs;
  }();
  std::array<Vec, kBlockVectors> block;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlockVectors; ++i) {
    const Vec own = hn::Mul(load(x + i * kLanes, count - i * kLanes), load(&kSigns[i * kLanes]));
    block[i] =
        butterfly_within<8>(butterfly_within<4>(butterfly_within<2>(butterfly_within<1>(own))));
  }
#pragma GCC unroll 4
  for (int64_t distance = 1; distance < kBlockVectors; distance *= 2) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlockVectors; ++i) {
      if ((i & distance) != 0) continue;
      const Vec difference = hn::Sub(block[i], block[i + distance]);
      block[i] = hn::Add(block[i], block[i + distance]);
      block[i + distance] = difference;
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlockVectors; ++i) {
    highest = hn::Max(highest, hn::BitCast(kIntegers, hn::Abs(block[i])));
    store(block[i], out + i * kLanes);
  }
}

// Gives the range that the codes must cover. `out` may be x.
HWY_INLINE float turn(const float* x, int64_t depth, float* out) {
  Integers highest = hn::BitCast(kIntegers, broadcast(ops::kInt8LeastRange));
  int64_t i = 0;
  for (; i + kInt8Block <= depth; i += kInt8Block) turn_block(x + i, kInt8Block, out + i, highest);
  if (i < depth) turn_block(x + i, depth - i, out + i, highest);
  return std::bit_cast<float>(hn::ReduceMax(kIntegers, highest));
}

// Gives the codes' sums, lane by lane.
HWY_INLINE Integers round_turned(const float* x, int64_t depth, float range, int32_t offset,
                                 int8_t* codes) {
  const hn::Rebind<int8_t, Floats> bytes;
  const Vec factor = broadcast(127 / range);
  Integers sums = hn::Zero(kIntegers);
  for (int64_t i = 0; i < round_up(depth, kInt8Block); i += kLanes) {
    const Integers rounded = hn::NearestInt(hn::Mul(load(x + i), factor));
    sums = hn::Add(sums, rounded);
    const auto shift = hn::Set(bytes, static_cast<int8_t>(offset));
    hn::StoreU(hn::Add(hn::DemoteTo(bytes, rounded), shift), bytes, codes + i);
  }
  return sums;
}

// Several groups are turned before any is rounded, so that none waits for its range.
inline void to_int8_rows(const Matrix& rows, const Int8Rows& out) {
  constexpr int64_t kGroups = 8;
  alignas(64) std::array<float, kGroups * kInt8Group> turned;
  std::array<float, kGroups> ranges;
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t first = 0; first < rows.cols; first += kGroups * kInt8Group) {
      const float* x = static_cast<const float*>(rows.data) + row * rows.row_stride + first;
      const Int8Rows own = out.row_range(row, 1).from(first);
      const int64_t depth = HWY_MIN(rows.cols - first, kGroups * kInt8Group);
      for (int64_t i = 0; i < depth; i += kInt8Group)
        ranges[i / kInt8Group] = turn(x + i, HWY_MIN(depth - i, kInt8Group), &turned[i]);
      for (int64_t i = 0; i < depth; i += kInt8Group) {
        const float range = ranges[i / kInt8Group];
        const Integers sums =
            round_turned(&turned[i], HWY_MIN(depth - i, kInt8Group), range, 0, own.codes + i);
        own.scales[i / kInt8Group] = {range / 127,
                                      hn::ReduceSum(kIntegers, hn::Neg(hn::ShiftLeft<7>(sums)))};
      }
    }
  }
}

template <int32_t kOffset>
float to_int8_column(float* x, int64_t depth, int8_t* codes) {
  const float range = turn(x, depth, x);
  round_turned(x, depth, range, kOffset, codes);
  return range / 127 / kInt8Block;
}

template <int32_t kOffset>
float to_int4_column(float* x, int64_t depth, int8_t* codes) {
  const hn::Rebind<int8_t, Floats> bytes;
  const int64_t padded = round_up(depth, kInt8Block);
  const float range = turn(x, depth, x);
  const float scale = (max_of(x, padded, 0) >= range ? range : -range) / ops::kInt4Extreme;
  for (int64_t i = 0; i < padded; i += kLanes) {
    const Integers nearest = hn::NearestInt(hn::Mul(load(x + i), broadcast(1 / scale)));
    const Integers code = hn::Min(nearest, hn::Set(kIntegers, -ops::kInt4Extreme - 1));
    const auto shift = hn::Set(bytes, static_cast<int8_t>(kOffset));
    hn::StoreU(hn::Add(hn::DemoteTo(bytes, hn::ShiftLeft<4>(code)), shift), bytes, codes + i);
  }
  return scale;
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
