#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

// AdamW's moments in 8 bits, as in bitsandbytes (Dettmers et al., 2022). A value is its block's
// scale, which is the largest size in the block, times the nearest of 256 levels.
namespace hone::ops {

inline constexpr int64_t kMomentBlock = 256;

// In rising order; a code is a place among them. Each decade below 1 has half as many levels as the
// one above it, evenly spaced.
inline std::array<float, 256> moment_levels(bool is_signed) {
  constexpr int kDecades = 7;
  std::array<float, 256> levels = {0, 1};
  auto* next = levels.begin() + 2;
  for (int decade = 0; decade < kDecades; ++decade) {
    const int count = (is_signed ? 1 : 2) << decade;
    for (int i = 0; i < count; ++i) {
      const double level = (0.1 + 0.9 * (i + 0.5) / count) * std::pow(10, decade + 1 - kDecades);
      *next++ = static_cast<float>(level);
      if (is_signed) *next++ = static_cast<float>(-level);
    }
  }
  std::ranges::sort(levels);
  return levels;
}

// A value's code is the number of these that lie below it.
inline std::array<float, 255> moment_borders(bool is_signed) {
  const std::array<float, 256> levels = moment_levels(is_signed);
  std::array<float, 255> borders{};
  for (size_t i = 0; i < borders.size(); ++i) borders[i] = (levels[i] + levels[i + 1]) / 2;
  // Adam divides by the variance's root, so only a true zero may become one.
  if (!is_signed) borders[0] = 0;
  return borders;
}

// Its reciprocal is finite.
inline constexpr float kLeastMomentScale = 0x1p-126F;

}  // namespace hone::ops
