#include "hone/backends/cpu/kernels/update.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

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

}  // namespace hone::kernels::cpu
