#pragma once

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>
#include <type_traits>

#include "hone/backends/cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::RebindToUnsigned<Floats> kBits;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// A tile of a product's results stays in registers, beside one row of the panel and one broadcast
// value: 24 + 4 + 1 of 32 registers, or 12 + 2 + 1 of 16. Four AVX-512 vectors are also one head
// of 64.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_EMU128 ? 2 : 4;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;

HWY_INLINE Vec broadcast(float value) { return hn::Set(kFloats, value); }

template <class Narrow>
HWY_INLINE Vec widened(Narrow narrow) {
  const Vec wide = hn::PromoteTo(kFloats, narrow);
  if constexpr (HWY_TARGET == HWY_EMU128 && std::is_same_v<hn::TFromV<Narrow>, hwy::float16_t>) {
    // Highway's own conversion reads fp16's infinity and NaN as numbers from 2^16 up.
    const Vec special = hn::Or(wide, hn::Inf(kFloats));
    return hn::IfThenElse(hn::Ge(hn::Abs(wide), broadcast(0x1p16F)), special, wide);
  } else {
    return wide;
  }
}

// Lanes from `count` on are zero; `count` may exceed the lanes or be negative.
template <class T>
HWY_INLINE Vec load(const T* source, int64_t count = kLanes) {
  const hn::Rebind<T, Floats> stored;
  const auto values =
      count >= kLanes ? hn::LoadU(stored, source) : hn::LoadN(stored, source, HWY_MAX(count, 0));
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    return widened(values);
  }
}

HWY_INLINE void store(Vec values, float* out, int64_t count = kLanes) {
  if (count >= kLanes) {
    hn::StoreU(values, kFloats, out);
  } else {
    hn::StoreN(values, kFloats, out, count);
  }
}

HWY_INLINE Vec first_lanes(Vec values, int64_t count) {
  return count >= kLanes ? values : hn::IfThenElseZero(hn::FirstN(kFloats, count), values);
}

// Calls body(index, count) for each vector of a row. Inlined, the whole vectors lose their masks.
template <class Body>
HWY_INLINE void for_vectors(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

// Calls body with a pointer to the matrix's elements, of their own type.
template <class Body>
HWY_INLINE void with_elements(const Matrix& matrix, const Body& body) {
  switch (matrix.type) {
    case Type::kFloat32:
      return body(static_cast<const float*>(matrix.data));
    case Type::kBFloat16:
      return body(static_cast<const hwy::bfloat16_t*>(matrix.data));
    case Type::kFloat16:
      return body(static_cast<const hwy::float16_t*>(matrix.data));
  }
}

// e^x for x <= 88, within two units in the last place; NaN stays NaN. Results under e^-60 are
// zero: they change no sum, and their products would be denormals, which are a hundred times
// slower.
HWY_INLINE Vec exponential(Vec x) {
  // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
  const Vec shifted = hn::MulAdd(x, broadcast(std::numbers::log2e_v<float>), broadcast(12582912.F));
  const Vec n = hn::Sub(shifted, broadcast(12582912.F));
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  constexpr float kHigh = 355.F / 512;
  constexpr float kLow = std::numbers::ln2 - kHigh;
  const Vec r = hn::NegMulAdd(n, broadcast(kLow), hn::NegMulAdd(n, broadcast(kHigh), x));
  Vec series = broadcast(1.F / 720);
  for (const float coefficient : {1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F}) {
    series = hn::MulAdd(series, r, broadcast(coefficient));
  }
  const auto power =
      hn::Add(hn::ShiftLeft<23>(hn::BitCast(kBits, shifted)), hn::BitCast(kBits, broadcast(1)));
  return hn::IfThenZeroElse(hn::Lt(x, broadcast(-60)),
                            hn::Mul(series, hn::BitCast(kFloats, power)));
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
