#pragma once

#include <array>
#include <cstdint>

// What the kernels of every device, and their references, agree on.
namespace hone::ops {

// How numbers are stored or, for a product, what its factors are rounded to. Sums and results are
// fp32 whatever the precision.
enum class Precision { kFloat32, kBFloat16, kFloat16 };

enum class Activation { kSilu, kGeluTanh, kGelu, kRelu };

enum class NormKind { kRms, kLayer };

struct AdamWStep {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  int64_t step = 1;           // From 1, for the bias correction.
  double gradient_scale = 1;  // Clipping and loss scaling, applied as the gradient is read.
};

inline constexpr std::array<uint32_t, 3> kDropoutMultipliers = {0x9e3779b1, 0x85ebca6b, 0xc2b2ae35};

// Whether dropout keeps a value, from its row's key and its column. `threshold` is the rate's
// share of 2^32.
constexpr bool is_kept(uint64_t key, uint32_t column, uint32_t threshold) {
  constexpr auto kFactors = kDropoutMultipliers;
  uint32_t x = (column + static_cast<uint32_t>(key)) * kFactors[0];
  x = (x ^ (x >> 16) ^ static_cast<uint32_t>(key >> 32)) * kFactors[1];
  x = (x ^ (x >> 13)) * kFactors[2];
  return (x ^ (x >> 16)) >= threshold;
}

constexpr uint32_t dropout_threshold(double rate) { return static_cast<uint32_t>(rate * 0x1p32); }

}  // namespace hone::ops
