#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace hone {

// Counter-based random numbers: a value depends on its key and index alone, never on what was
// drawn before. So there is no state to save, and any thread or process can draw any value.
// Saved runs resume on these streams: the arithmetic must not change.
class Random {
 public:
  constexpr explicit Random(uint64_t seed) : key_(mix(seed)) {}

  // An independent stream for a purpose ("shuffle"), a step or a row.
  constexpr Random fork(uint64_t index) const { return Random(bits(index)); }
  constexpr Random fork(std::string_view name) const {
    Random stream = fork(name.size());
    for (const char c : name) stream = stream.fork(static_cast<unsigned char>(c));
    return stream;
  }

  // Output number `index` of SplitMix64 started at the key.
  constexpr uint64_t bits(uint64_t index) const { return mix(key_ + (index + 1) * kGolden); }

  // In [0, 1).
  constexpr double uniform(uint64_t index) const {
    return static_cast<double>(bits(index) >> 11) * 0x1p-53;
  }

  // Mean 0, deviation 1.
  double normal(uint64_t index) const {
    const double radius = std::sqrt(-2 * std::log(1 - uniform(2 * index)));
    return radius * std::cos(2 * std::numbers::pi * uniform(2 * index + 1));
  }

  // SplitMix64's constants.
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  static constexpr std::array<uint64_t, 2> kMultipliers = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb};

 private:
  static constexpr uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * kMultipliers[0];
    x = (x ^ (x >> 27)) * kMultipliers[1];
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace hone
