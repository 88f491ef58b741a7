#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <vector>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/base/random.h"

// Random inputs, and the 16-bit formats by their definitions.
namespace hone::testing {

using kernels::Type;

// To nearest, ties to even.
inline double round_to(Type type, double value) {
  if (type == Type::kFloat32 || value == 0 || !std::isfinite(value)) return value;
  const int last_place =
      type == Type::kBFloat16 ? std::ilogb(value) - 7 : std::max(std::ilogb(value), -14) - 10;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return type == Type::kFloat16 && std::abs(rounded) > 65504 ? rounded * INFINITY : rounded;
}

// The bits of a value that the 16-bit type holds exactly.
inline uint16_t encode(Type type, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == Type::kBFloat16) return bits >> 16;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (!std::isfinite(value)) return sign | 0x7c00 | (bits >> 13 & 0x3ff);
  if (std::abs(value) < 0x1p-14F) return sign | static_cast<uint32_t>(std::abs(value) * 0x1p24F);
  return sign | (std::ilogb(value) + 15) << 10 | (bits >> 13 & 0x3ff);
}

class Draws {
 public:
  explicit Draws(uint64_t seed) : random_(seed) {}

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_.bits(count_++) % bound); }
  bool chance() { return below(2) == 0; }
  int64_t one_of(std::initializer_list<int64_t> all) { return all.begin()[below(all.size())]; }
  float value() { return static_cast<float>(2 * random_.uniform(count_++) - 1); }

 private:
  Random random_;
  uint64_t count_ = 0;
};

// A random matrix with NaN in the gaps between its rows, or columns, and after its end.
class Grid {
 public:
  struct Layout {
    Type type = Type::kFloat32;
    int64_t gap = 0;
    bool by_columns = false;
  };

  Grid(Draws& draws, int64_t rows, int64_t cols) : Grid(draws, rows, cols, {Type::kFloat32, 3}) {}

  Grid(Draws& draws, int64_t rows, int64_t cols, Layout layout)
      : shape_{nullptr,
               layout.type,
               rows,
               cols,
               layout.by_columns ? 1 : cols + layout.gap,
               layout.by_columns ? rows + layout.gap : 1},
        values_(place(rows - 1, cols - 1) + 64, NAN),
        halves_(layout.type == Type::kFloat32 ? 0 : values_.size(), 0xffff) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) set(row, col, draws.value());
    }
  }

  float at(int64_t row, int64_t col) const { return values_[place(row, col)]; }

  void set(int64_t row, int64_t col, float value) {
    if (!halves_.empty()) {
      if (!std::isnan(value)) value = static_cast<float>(round_to(shape_.type, value));
      halves_[place(row, col)] = encode(shape_.type, value);
    }
    values_[place(row, col)] = value;
  }

  kernels::Matrix matrix() const {
    kernels::Matrix matrix = shape_;
    matrix.data = halves_.empty() ? static_cast<const void*>(values_.data()) : halves_.data();
    return matrix;
  }
  kernels::Rows rows() { return {values_.data(), shape_.rows, shape_.cols, shape_.row_stride}; }

  // Row by row, as a product in `precision` sees it.
  std::vector<double> rounded(Type precision) const {
    std::vector<double> all;
    for (int64_t row = 0; row < shape_.rows; ++row) {
      for (int64_t col = 0; col < shape_.cols; ++col)
        all.push_back(round_to(precision, at(row, col)));
    }
    return all;
  }

  // True while the matrix holds numbers and nothing was written around it.
  bool is_intact() const {
    return std::ranges::count_if(values_, [](float value) { return !std::isnan(value); }) ==
           shape_.rows * shape_.cols;
  }

  bool same_bits(const Grid& other) const {
    return std::memcmp(static_cast<const void*>(values_.data()), other.values_.data(),
                       values_.size() * sizeof(float)) == 0;
  }

 private:
  int64_t place(int64_t row, int64_t col) const {
    return row * shape_.row_stride + col * shape_.col_stride;
  }

  kernels::Matrix shape_;
  std::vector<float> values_;
  std::vector<uint16_t> halves_;
};

}  // namespace hone::testing
