#include "hone/backends/cpu/kernels/update.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"
#include "hone/ops/moment_levels.h"

namespace hone::kernels::cpu {
namespace {

// Short enough that a sum in fp32 loses nothing that matters; longer sums are in fp64.
constexpr int64_t kChunk = 4096;

template <class Body>
void parallel_chunks(int64_t size, const Body& body) {
  parallel_ranges(ceil_div(size, kChunk), kChunk, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i * kChunk, std::min(kChunk, size - i * kChunk));
  });
}

class MomentCoder {
 public:
  explicit MomentCoder(bool is_signed) : levels_(ops::moment_levels(is_signed)) {
    std::ranges::copy(ops::moment_borders(is_signed), borders_.begin());
    borders_.back() = INFINITY;
    for (uint32_t bucket = 0; bucket < least_codes_.size(); ++bucket) {
      const uint32_t bits = bucket << kBucketBits;
      const float lowest =
          std::min(std::bit_cast<float>(bits), std::bit_cast<float>(bits + (1 << kBucketBits) - 1));
      least_codes_[bucket] = std::ranges::lower_bound(borders_, lowest) - borders_.begin();
    }
  }

  void decode(CodedMoment moment, int64_t first, int64_t count, float* out) const {
    for (int64_t i = 0; i < count; ++i) out[i] = levels_[moment.codes[first + i]];
    for (int64_t i = 0; i < count; i += ops::kMomentBlock)
      simd().scale(out + i, std::min(ops::kMomentBlock, count - i),
                   moment.scales[(first + i) / ops::kMomentBlock]);
  }

  // Spoils the values.
  void encode(float* values, int64_t first, int64_t count, CodedMoment moment) const {
    for (int64_t i = 0; i < count; i += ops::kMomentBlock) {
      const int64_t size = std::min(ops::kMomentBlock, count - i);
      const float highest = simd().max_of(values + i, size, 0);
      simd().scale(values + i, size, -1);
      const float scale = simd().max_of(values + i, size, highest);
      simd().scale(values + i, size, -1 / std::max(scale, ops::kLeastMomentScale));
      moment.scales[(first + i) / ops::kMomentBlock] = scale;
    }
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t least = least_codes_[std::bit_cast<uint32_t>(values[i]) >> kBucketBits];
      moment.codes[first + i] = least + static_cast<int>(values[i] > borders_[least]);
    }
  }

 private:
  // Numbers that differ only in so many bits have at most one border between them.
  static constexpr int kBucketBits = 15;

  std::array<float, 256> levels_;
  std::array<float, 256> borders_{};
  std::vector<uint8_t> least_codes_ = std::vector<uint8_t>(size_t{1} << (32 - kBucketBits));
};

}  // namespace

double sum_of_squares(std::span<const float> values) {
  const profile::Zone zone("gradient norm", values.size_bytes());
  std::vector<float> sums(ceil_div(std::ssize(values), kChunk));
  parallel_chunks(std::ssize(values), [&](int64_t first, int64_t count) {
    sums[first / kChunk] = simd().dot(&values[first], &values[first], count);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void adamw(const AdamWStep& step, std::span<const float> grad, float* weight, float* mean,
           float* variance) {
  profile::Zone::count(0, 7.0 * grad.size_bytes());
  parallel_chunks(std::ssize(grad), [&](int64_t first, int64_t count) {
    simd().adamw(step, count, &grad[first], weight + first, mean + first, variance + first);
  });
}

void coded_adamw(const AdamWStep& step, std::span<const float> grad, float* weight,
                 CodedMoment mean, CodedMoment variance) {
  static const MomentCoder of_means(/*is_signed=*/true);
  static const MomentCoder of_variances(/*is_signed=*/false);
  static_assert(kChunk % ops::kMomentBlock == 0);
  profile::Zone::count(0, 4.0 * grad.size_bytes());
  parallel_chunks(std::ssize(grad), [&](int64_t first, int64_t count) {
    std::array<float, kChunk> means;
    std::array<float, kChunk> variances;
    of_means.decode(mean, first, count, means.data());
    of_variances.decode(variance, first, count, variances.data());
    simd().adamw(step, count, &grad[first], weight + first, means.data(), variances.data());
    of_means.encode(means.data(), first, count, mean);
    of_variances.encode(variances.data(), first, count, variance);
  });
}

}  // namespace hone::kernels::cpu
