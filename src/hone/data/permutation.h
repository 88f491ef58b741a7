#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "hone/base/random.h"

namespace hone::data {

// A random order of 0 to size - 1 that takes no memory: a Feistel network over the next power of
// four, applied again until the result is in range. Saved runs resume on this arithmetic.
class Permutation {
 public:
  Permutation(int64_t size, Random random)
      : size_(size),
        half_bits_(std::max(kMinHalfBits, (std::bit_width(size_ - 1) + 1) / 2)),
        random_(random) {}

  int64_t operator()(int64_t index) const {
    uint64_t value = scramble(index);
    while (value >= size_) value = scramble(value);
    return static_cast<int64_t>(value);
  }

 private:
  // A narrower or shallower network favours some orders of a small set.
  static constexpr int kMinHalfBits = 3;
  static constexpr uint64_t kRounds = 8;

  uint64_t scramble(uint64_t value) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    uint64_t left = value >> half_bits_;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= random_.bits(right * kRounds + round) & mask;
      std::swap(left, right);
    }
    return left << half_bits_ | right;
  }

  uint64_t size_;
  int half_bits_;
  Random random_;
};

}  // namespace hone::data
