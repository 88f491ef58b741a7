#pragma once

#include <cstdint>

// What the kernels of every device, and their references, agree on.
namespace hone::kernels {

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

// Whether dropout keeps a value, from its row's key and its column. `threshold` is the rate's
// share of 2^32.
constexpr bool is_kept(uint64_t key, uint32_t column, uint32_t threshold) {
  uint32_t x = (column + static_cast<uint32_t>(key)) * 0x9e3779b1U;
  x = (x ^ (x >> 16) ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return (x ^ (x >> 16)) >= threshold;
}

// The key under which column 0 is what `column` is under this one.
constexpr uint64_t key_from_column(uint64_t key, uint32_t column) {
  return key >> 32 << 32 | (static_cast<uint32_t>(key) + column);
}

constexpr uint32_t dropout_threshold(double rate) { return static_cast<uint32_t>(rate * 0x1p32); }

}  // namespace hone::kernels
