#pragma once

#include <cstdint>

// Products in 8 bits, as kernels and their reference agree on them.
//
// Both factors are turned along the depth, a block at a time: some signs change, and then comes a
// Hadamard transform. That keeps the product, times kInt8Block, and spreads an outlier over its
// block. Each range of the depth that shares a scale is then rounded to the integers within +-127.
namespace hone::ops {

inline constexpr int64_t kInt8Block = 64;  // The depth is padded with zeros to whole blocks.
// A bit for each place in a block. Without the changes, a block's mean would become an outlier.
inline constexpr uint64_t kInt8Signs = 0x9e3779b97f4a7c15;
// Activations have outliers, so their scales change often. Each change costs the inner loop about
// as much as 8 more values do.
inline constexpr int64_t kInt8Group = 128;
inline constexpr int64_t kInt8Span = 2048;  // The same for weights.
// Weights in 4 bits have a scale for each kInt8Group instead. The value that is largest in size
// gets the code -8, so that all sixteen codes are of use.
inline constexpr int kInt4Extreme = -8;
// Smaller scales would lead to denormals.
inline constexpr float kInt8LeastRange = 0x1p-90F;

constexpr float int8_sign(int64_t place) { return (kInt8Signs >> place & 1) != 0 ? -1 : 1; }

// A narrower layer would be mostly padding, and takes little of the time.
constexpr bool suits_int8(int64_t inputs, int64_t outputs) {
  return inputs >= kInt8Block && outputs >= kInt8Block;
}

}  // namespace hone::ops
