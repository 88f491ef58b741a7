#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "hone/backends/cpu/kernels/simd/prefetch.h"
#include "hone/backends/cpu/kernels/simd/words.h"

// Between numbers and the codes of quantised weights.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

constexpr hn::RebindToSigned<Floats> kInts;

// The number of borders between levels that lie below each value.
HWY_INLINE auto nearest_nf4(Vec values) {
  auto codes = hn::Zero(kInts);
#pragma GCC unroll 15
  for (size_t i = 0; i + 1 < kNf4Levels.size(); ++i) {
    const auto above = hn::Gt(values, broadcast((kNf4Levels[i] + kNf4Levels[i + 1]) / 2));
    codes = hn::Sub(codes, hn::VecFromMask(kInts, hn::RebindMask(kInts, above)));
  }
  return codes;
}

inline float quantize(Quantization kind, const float* x, int64_t size, uint8_t* codes) {
  Vec highest = hn::Zero(kFloats);
  for_vectors(size, [&](int64_t i, int64_t count)
                        HWY_ATTR { highest = hn::Max(highest, hn::Abs(load(x + i, count))); });
  const float largest = hn::ReduceMax(kFloats, highest);
  const bool is_nf4 = kind == Quantization::kNf4;
  // bitsandbytes multiplies by the reciprocal, which rounds otherwise than dividing does.
  const Vec factor = broadcast(1 / HWY_MAX(largest, 1e-36F) * (is_nf4 ? 1.F : 127.F));
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec scaled = hn::Mul(load(x + i, count), factor);
    std::array<int32_t, kLanes> lanes;
    hn::StoreU(is_nf4 ? nearest_nf4(scaled) : hn::NearestInt(scaled), kInts, lanes.data());
    if (is_nf4) {
      for (int64_t j = 0; j < count; j += 2) codes[(i + j) / 2] = lanes[j] << 4 | lanes[j + 1];
    } else {
      for (int64_t j = 0; j < count; ++j) codes[i + j] = static_cast<uint8_t>(lanes[j]);
    }
  });
  return is_nf4 ? largest : largest / 127;
}

// Of the code in each lane's lowest four bits.
HWY_INLINE Vec nf4_level(hn::Vec<decltype(kBits)> bits) {
  const auto codes = hn::And(bits, hn::Set(kBits, 15));
  if constexpr (kLanes < 8) {
    return hn::GatherIndex(kFloats, kNf4Levels.data(), hn::BitCast(kInts, codes));
  } else if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(load(kNf4Levels.data()), hn::IndicesFromVec(kFloats, codes));
  } else {
    return hn::TwoTablesLookupLanes(kFloats, load(kNf4Levels.data()),
                                    load(kNf4Levels.data() + kLanes % 16),
                                    hn::IndicesFromVec(kFloats, codes));
  }
}

HWY_INLINE Vec nf4_levels(const uint8_t* codes) {
  if constexpr (kLanes < 8) {
    std::array<float, kLanes> levels;
    for (int64_t i = 0; i < kLanes; ++i) {
      levels[i] = kNf4Levels[codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    }
    return load(levels.data());
  } else {
    // Each lane takes its eight codes' word and shifts its own code down.
    static constexpr std::array<uint32_t, 16> kShifts = {4, 0, 12, 8, 20, 16, 28, 24,
                                                         4, 0, 12, 8, 20, 16, 28, 24};
    std::array<uint32_t, 2> words{};
    std::memcpy(words.data(), codes, kLanes / 2);
    auto spread = hn::Set(kBits, words[0]);
    if constexpr (kLanes == 16) {
      spread = hn::ConcatUpperLower(kBits, hn::Set(kBits, words[1]), spread);
    }
    return nf4_level(hn::Shr(spread, hn::LoadU(kBits, kShifts.data())));
  }
}

inline void expand(const QuantizedMatrix& source, int64_t row, int64_t col, const Rows& out) {
  const QuantizedMatrix matrix = source;  // A copy, which the stores cannot alias.
  const int block_bits = std::countr_zero(static_cast<uint64_t>(matrix.block));
  const int64_t whole = out.cols / kLanes * kLanes;
  const int64_t cols = out.cols;
  for (int64_t r = 0; r < out.rows; ++r) {
    const int64_t first = (row + r) * matrix.cols + col;
    float* values = out[r];
    int64_t i = 0;
    if (matrix.kind == Quantization::kInt8) {
      const auto* codes = reinterpret_cast<const int8_t*>(matrix.codes + first);
      const Vec scale = broadcast(matrix.scales[row + r]);
      for (; i < whole; i += kLanes) {
        const auto ints = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), codes + i));
        store(hn::Mul(hn::ConvertTo(kFloats, ints), scale), values + i);
      }
    } else if ((first | matrix.block) % kLanes == 0) {  // Then no vector spans two blocks.
      for (; i < whole; i += kLanes) {
        const Vec scale = broadcast(matrix.scales[(first + i) >> block_bits]);
        store(hn::Mul(nf4_levels(matrix.codes + ((first + i) >> 1)), scale), values + i);
      }
    }
    for (; i < cols; ++i) values[i] = matrix.value(first + i);
  }
}

// Of the code at `place` in each lane's word.
template <Quantization kKind>
HWY_INLINE Vec level_in_word(Vec word, int place) {
  if constexpr (kKind == Quantization::kNf4) {
    return nf4_level(hn::ShiftRightSame(hn::BitCast(kBits, word), 4 * (place ^ 1)));
  } else {
    const auto highest = hn::ShiftLeftSame(hn::BitCast(kInts, word), 24 - 8 * place);
    return hn::ConvertTo(kFloats, hn::ShiftRight<24>(highest));
  }
}

template <Type kPrecision, Quantization kKind, class Visit>
HWY_INLINE void for_words_of_kind(Panels panel, int64_t words, Prefetcher& prefetcher,
                                  const Visit& visit) {
  constexpr int kCodes = kKind == Quantization::kNf4 ? 8 : 4;  // In a word.
  const int64_t end = panel.coding.first + words * numbers_per_word(kPrecision);
  for (int64_t at = panel.coding.first; at < end; at += kCodes, panel.data += kPanelWidth) {
    const float* scales = panel.coding.scales + (at >> panel.coding.block_bits) * kPanelWidth;
    // A row of codes, and more for the lines that two columns share.
    prefetcher.next_lines(ceil_div(5 * kPanelWidth, Prefetcher::kLine));
#pragma GCC unroll 8
    for (int place = 0; place < kCodes; place += numbers_per_word(kPrecision)) {
      std::array<Vec, kTileVectors> row;
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) {
        const auto value = [&](int code) HWY_ATTR {
          return hn::Mul(level_in_word<kKind>(load(panel.data + v * kLanes), code),
                         load(scales + v * kLanes));
        };
        if constexpr (kPrecision == Type::kBFloat16) {
          row[v] = paired<float>(value(place), value(place + 1));
        } else {
          row[v] = rounded<kPrecision>(value(place));
        }
      }
      visit(row);
    }
  }
}

// Calls visit() with each of a coded panel's first rows of words.
template <Type kPrecision, class Visit>
HWY_INLINE void for_decoded_words(const Panels& panel, int64_t words, Prefetcher& prefetcher,
                                  const Visit& visit) {
  panel.coding.kind == Quantization::kNf4
      ? for_words_of_kind<kPrecision, Quantization::kNf4>(panel, words, prefetcher, visit)
      : for_words_of_kind<kPrecision, Quantization::kInt8>(panel, words, prefetcher, visit);
}

inline HWY_FLATTEN void decode_panel(const Panels& coded, int64_t depth, Type precision,
                                     Word* out) {
  Prefetcher none;
  const auto keep = [&](const std::array<Vec, kTileVectors>& row) HWY_ATTR {
    for (const Vec& words : row) store(words, std::exchange(out, out + kLanes));
  };
  const int64_t words = words_for(depth, precision);
  if (precision == Type::kFloat32) for_decoded_words<Type::kFloat32>(coded, words, none, keep);
  if (precision == Type::kBFloat16) for_decoded_words<Type::kBFloat16>(coded, words, none, keep);
  if (precision == Type::kFloat16) for_decoded_words<Type::kFloat16>(coded, words, none, keep);
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
