#pragma once

#include <array>
#include <cstdint>

#include "hone/base/integers.h"

// Weights in 4 or 8 bits, laid out as bitsandbytes lays them out.
namespace hone::ops {

enum class Quantization { kNf4, kInt8 };

// What each 4-bit code stands for: quantiles of the normal distribution (Dettmers et al., 2023).
inline constexpr std::array<float, 16> kNf4Levels = {
    -1.F,          -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
    -0.091050036F, 0.F,         0.0795803F,   0.1609302F,  0.2461123F,   0.33791524F,
    0.44070983F,   0.562617F,   0.72295684F,  1.F};

// The values in row-major order, cut into blocks that each have a scale.
struct QuantizedMatrix {
  Quantization kind = Quantization::kNf4;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t block = 0;         // NF4: a power of two, which may span rows. int8: a row.
  uint8_t* codes = nullptr;  // NF4: two in a byte, the first in its upper half.
  float* scales = nullptr;

  int64_t size() const { return rows * cols; }
  int64_t blocks() const { return ceil_div(size(), block); }
  int64_t bytes_for(int64_t count) const {
    return kind == Quantization::kNf4 ? ceil_div(count, 2) : count;
  }

  float value(int64_t index) const {
    const float level = kind == Quantization::kNf4
                            ? kNf4Levels[codes[index / 2] >> (index % 2 == 0 ? 4 : 0) & 15]
                            : static_cast<int8_t>(codes[index]);
    return level * scales[index / block];
  }
};

}  // namespace hone::ops
