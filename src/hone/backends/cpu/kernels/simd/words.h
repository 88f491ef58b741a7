#pragma once

#include <array>
#include <cmath>

#include "hone/backends/cpu/kernels/simd/vector.h"

// Turns a matrix of any type and orientation into the words that products read.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

constexpr hn::Repartition<hwy::bfloat16_t, Floats> kBFloats;

template <Type kPrecision>
HWY_INLINE Vec rounded(Vec values) {
  if constexpr (kPrecision == Type::kFloat16) {
    return widened(hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), values));
  } else {
    return values;
  }
}

// The numbers of two vectors, one after the other, as words in bf16.
HWY_INLINE Vec paired_along(Vec first, Vec second) {
  return hn::BitCast(kFloats, hn::OrderedDemote2To(kBFloats, first, second));
}

// To nearest even, in the upper half of each lane.
HWY_INLINE auto bf16_bits(Vec values) {
  // Rounding a NaN whose bits are all set would carry out of them and give zero.
  const auto bits = hn::BitCast(kBits, hn::IfThenElse(hn::IsNaN(values), broadcast(NAN), values));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  return hn::And(hn::Add(hn::Add(bits, odd), hn::Set(kBits, 0x7fff)), hn::Set(kBits, 0xffff0000));
}

// Each lane's two numbers in bf16, as one word. They were stored as T.
template <class T>
HWY_INLINE Vec paired(Vec even, Vec odd) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    return hn::Or(hn::BitCast(kFloats, hn::ShiftRight<16>(hn::BitCast(kBits, even))), odd);
  } else if constexpr (HWY_NATIVE_DOT_BF16) {
    const hn::Repartition<uint16_t, Floats> halves;
    const auto lane = hn::Iota(kBits, 0);
    const auto order = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, hn::Set(kBits, kLanes))));
    const auto both = hn::BitCast(halves, hn::OrderedDemote2To(kBFloats, even, odd));
    return hn::BitCast(kFloats, hn::TableLookupLanes(
                                    both, hn::IndicesFromVec(halves, hn::BitCast(halves, order))));
  } else {
    return hn::BitCast(kFloats, hn::Or(hn::ShiftRight<16>(bf16_bits(even)), bf16_bits(odd)));
  }
}

// The source as lines of contiguous words. Depth runs either along each line or across them.
template <class T, Type kPrecision, bool kDepthAlong>
struct WordLines {
  const T* data;
  int64_t stride;
  int64_t source_lines;
  int64_t source_length;

  HWY_INLINE int64_t lines() const {
    return kDepthAlong ? source_lines : words_for(source_lines, kPrecision);
  }
  HWY_INLINE int64_t length() const {
    return kDepthAlong ? words_for(source_length, kPrecision) : source_length;
  }

  // The words of a line that come from whole vectors of the source.
  HWY_INLINE int64_t whole_length() const {
    return source_length / (kDepthAlong ? numbers_per_word(kPrecision) : 1) / kLanes * kLanes;
  }

  template <bool kWhole>
  HWY_INLINE Vec at(int64_t line, int64_t word) const {
    const auto rest = [&](int64_t first) { return kWhole ? 2 * kLanes : source_length - first; };
    if constexpr (kPrecision != Type::kBFloat16) {
      return rounded<kPrecision>(load(data + line * stride + word, rest(word)));
    } else if constexpr (kDepthAlong) {
      const T* start = data + line * stride + 2 * word;
      const int64_t left = rest(2 * word);
      return paired_along(load(start, left), load(start + kLanes, left - kLanes));
    } else {
      const T* start = data + 2 * line * stride + word;
      const int64_t left = rest(word);
      const Vec odd = load(start + stride, 2 * line + 1 < source_lines ? left : 0);
      return paired<T>(load(start, left), odd);
    }
  }
};

using Square = std::array<Vec, kLanes>;

// Each round interleaves the first half of the vectors with the second; log2(lanes) rounds of
// that transpose the square.
HWY_INLINE void transpose(Square& square) {
#if HWY_TARGET == HWY_AVX2
  // Here a shuffle across the two halves of a vector is dear, so only the first round has any.
  const Square rows = square;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    square[i] = hn::ConcatLowerLower(kFloats, rows[i + 4], rows[i]);
    square[i + 4] = hn::ConcatUpperUpper(kFloats, rows[i + 4], rows[i]);
  }
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    const Square old = square;
#pragma GCC unroll 4
    for (const int i : {0, 1, 4, 5}) {
      square[i + i % 4] = hn::InterleaveLower(kFloats, old[i], old[i + 2]);
      square[i + i % 4 + 1] = hn::InterleaveUpper(kFloats, old[i], old[i + 2]);
    }
  }
#else
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    const Square old = square;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(kFloats, old[i], old[i + kLanes / 2]);
      square[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, old[i], old[i + kLanes / 2]);
    }
  }
#endif
}

template <class Lines>
void copy_lines(Lines source, Word* out, int64_t stride) {
  const int64_t whole = source.whole_length();
  for (int64_t line = 0; line < source.lines(); ++line, out += stride) {
    for (int64_t word = 0; word < whole; word += kLanes) {
      store(source.template at<true>(line, word), out + word);
    }
    if (whole < source.length()) store(source.template at<false>(line, whole), out + whole);
  }
}

template <bool kWhole, class Lines>
HWY_INLINE void transpose_square(const Lines& source, int64_t line, int64_t word, Word* out,
                                 int64_t stride) {
  Square square;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    square[i] = kWhole || line + i < source.lines() ? source.template at<kWhole>(line + i, word)
                                                    : hn::Zero(kFloats);
  }
  transpose(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    if (kWhole || word + i < source.length()) store(square[i], out + (word + i) * stride + line);
  }
}

template <class Lines>
void transpose_lines(Lines source, Word* out, int64_t stride) {
  for (int64_t line = 0; line < source.lines(); line += kLanes) {
    const int64_t whole = line + kLanes <= source.lines() ? source.whole_length() : 0;
    int64_t word = 0;
    for (; word < whole; word += kLanes) transpose_square<true>(source, line, word, out, stride);
    for (; word < source.length(); word += kLanes) {
      transpose_square<false>(source, line, word, out, stride);
    }
  }
}

// A stored line has a word for each row, with two neighbours along the depth. Its lower halves and
// its upper ones each make a line whose words have two neighbouring rows.
struct UnzippedLines {
  const Word* data;
  int64_t stride;
  int64_t words;
  int64_t rows;

  HWY_INLINE int64_t lines() const { return 2 * words; }
  HWY_INLINE int64_t length() const { return ceil_div(rows, 2); }
  HWY_INLINE int64_t whole_length() const { return rows / 2 / kLanes * kLanes; }

  template <bool kWhole>
  HWY_INLINE Vec at(int64_t line, int64_t word) const {
    const hn::Repartition<uint16_t, Floats> halves;
    const Word* start = data + line / 2 * stride + 2 * word;
    const int64_t left = kWhole ? 2 * kLanes : rows - 2 * word;
    __builtin_prefetch(start + kLanes / 2 * stride + line % 2 * kLanes);  // The next square's.
    const auto first = hn::BitCast(halves, load(start, left));
    const auto second = hn::BitCast(halves, load(start + kLanes, left - kLanes));
    return hn::BitCast(kFloats, line % 2 == 0 ? hn::ConcatEven(halves, second, first)
                                              : hn::ConcatOdd(halves, second, first));
  }
};

inline void transpose_pairs(const Matrix& words, Word* out, int64_t width) {
  transpose_lines(
      UnzippedLines{static_cast<const Word*>(words.data), words.col_stride, words.cols, words.rows},
      out, width);
}

template <Type kPrecision, class T>
void to_words_as(const T* data, const Matrix& source, Word* out, int64_t row_stride,
                 int64_t depth_stride) {
  if (source.col_stride == 1) {
    const WordLines<T, kPrecision, true> lines{data, source.row_stride, source.rows, source.cols};
    depth_stride == 1 ? copy_lines(lines, out, row_stride)
                      : transpose_lines(lines, out, depth_stride);
  } else {
    const WordLines<T, kPrecision, false> lines{data, source.col_stride, source.cols, source.rows};
    depth_stride == 1 ? transpose_lines(lines, out, row_stride)
                      : copy_lines(lines, out, depth_stride);
  }
}

inline void to_words(const Matrix& source, Type precision, Word* out, int64_t row_stride,
                     int64_t depth_stride) {
  with_elements(source, [&](const auto* data) HWY_ATTR {
    switch (precision) {
      case Type::kFloat32:
        return to_words_as<Type::kFloat32>(data, source, out, row_stride, depth_stride);
      case Type::kBFloat16:
        return to_words_as<Type::kBFloat16>(data, source, out, row_stride, depth_stride);
      case Type::kFloat16:
        return to_words_as<Type::kFloat16>(data, source, out, row_stride, depth_stride);
    }
  });
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
