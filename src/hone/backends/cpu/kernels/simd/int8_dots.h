#pragma once

#include <cstring>

#include "hone/backends/cpu/kernels/simd/int8_codes.h"

// Each instruction set's way to add the products of four codes to each lane. All are exact.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

struct PlainDot {
  static constexpr int32_t kOffset = 0;
  static constexpr int kRows = 4;  // It needs more registers of its own.

  HWY_INLINE static Integers add(Integers sums, Integers left, Integers right) {
    const hn::Repartition<int8_t, Floats> codes;
    const auto a = hn::BitCast(codes, left);
    const auto b = hn::BitCast(codes, right);
#if HWY_TARGET <= HWY_AVX2
    // x86 wants one factor unsigned, and saturates each pair's sum, which 2 * 128 * 127 escapes.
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
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
struct ArmDot {
  static constexpr int32_t kOffset = 0;
  static constexpr int kRows = kTileRows;

  HWY_INLINE static Integers add(Integers sums, Integers left, Integers right) {
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(left.raw), "w"(right.raw));
    return sums;
  }
};

// i8mm also multiplies two rows of eight codes by two columns, into a vector of two by two sums.
struct ArmMatrixDot : ArmDot {
  HWY_INLINE static Integers add_square(Integers sums, Integers rows, Integers columns) {
    asm(".arch armv8.2-a+i8mm\nsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(rows.raw), "w"(columns.raw));
    return sums;
  }
};
#endif

// Eight steps of a panel's depth.
template <int kBitsOfCode>
struct EightCodes {
  static constexpr int64_t kWords = kBitsOfCode / 4 * kPanelWidth;

  const Word* data;

  // The first or the second four, of one vector of columns.
  HWY_INLINE Integers four(int half, int v) const {
    if constexpr (kBitsOfCode == 8)
      return hn::BitCast(kIntegers, load(data + half * kPanelWidth + v * kLanes));
    const Integers both = hn::BitCast(kIntegers, load(data + v * kLanes));
    return hn::And(half == 0 ? hn::ShiftLeft<4>(both) : both, hn::Set(kIntegers, ~0x0f0f0f0f));
  }
};

// The integer sums of a tile.
template <class Dot, int kRows>
struct IntegerTile {
  // The sums of so many rows lie as squares: two vectors have two columns each of a pair of rows.
  static constexpr int kSquaredRows = requires { &Dot::add_square; } ? kRows / 2 * 2 : 0;

  std::array<std::array<Integers, kTileVectors>, kRows> sums;

  template <class Right>
  HWY_INLINE void add_eight(const int8_t* codes, int64_t stride, Right right) {
    if constexpr (kSquaredRows > 0) add_squares(codes, stride, right);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      std::array<Integers, kTileVectors> row;
#pragma GCC unroll 8
      for (int v = 0; v < kTileVectors; ++v) row[v] = right.four(half, v);
#pragma GCC unroll 8
      for (int r = kSquaredRows; r < kRows; ++r) {
        int32_t word = 0;
        std::memcpy(&word, codes + r * stride + 4 * int64_t{half}, sizeof word);
        const Integers four = hn::Set(kIntegers, word);
#pragma GCC unroll 8
        for (int v = 0; v < kTileVectors; ++v) sums[r][v] = Dot::add(sums[r][v], four, row[v]);
      }
    }
  }

  HWY_INLINE Integers sum(int r, int v) const {
    if (r >= kSquaredRows) return sums[r][v];
    return r % 2 == 0 ? hn::ConcatLowerLower(kIntegers, sums[r + 1][v], sums[r][v])
                      : hn::ConcatUpperUpper(kIntegers, sums[r][v], sums[r - 1][v]);
  }

  template <class Right>
  HWY_INLINE void add_squares(const int8_t* codes, int64_t stride, Right right) {
    const hn::Repartition<int8_t, Floats> bytes;
    const hn::Half<decltype(bytes)> eight;
#pragma GCC unroll 8
    for (int v = 0; v < kTileVectors; ++v) {
      const Integers lower = hn::InterleaveLower(kIntegers, right.four(0, v), right.four(1, v));
      const Integers upper = hn::InterleaveUpper(kIntegers, right.four(0, v), right.four(1, v));
#pragma GCC unroll 8
      for (int r = 0; r < kSquaredRows; r += 2) {
        const Integers rows =
            hn::BitCast(kIntegers, hn::Combine(bytes, hn::LoadU(eight, codes + (r + 1) * stride),
                                               hn::LoadU(eight, codes + r * stride)));
        sums[r][v] = Dot::add_square(sums[r][v], rows, lower);
        sums[r + 1][v] = Dot::add_square(sums[r + 1][v], rows, upper);
      }
    }
  }
};

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
