#include "hone/backends/cpu/peak.h"

#include <ATen/ops/full.h>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/stopwatch.h"
#include "hone/ops/tensor.h"

namespace hone::backends::cpu {
namespace {

double least_seconds(int threads, int attempts, const std::function<void()>& work) {
  double least = INFINITY;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const Stopwatch watch;
    kernels::cpu::parallel_tasks(threads, [&](int64_t /*thread*/) { work(); });
    least = std::min(least, watch.seconds());
  }
  return least;
}

}  // namespace

// Times the products' inner loop on one tile. Strides of zero make every step read the same few
// cache lines, so that only the arithmetic counts.
double measure_peak_flops(ops::Precision precision, int threads, int attempts) {
  constexpr int64_t kWords = 400'000;  // Takes far longer than waking the threads.
  const kernels::cpu::Simd& simd = kernels::cpu::simd();
  // Without the instruction, 16-bit numbers are multiplied as fp32 ones.
  const bool pairs = precision == ops::Precision::kBFloat16 && simd.native_bf16;
  const ops::Precision type = pairs ? precision : ops::Precision::kFloat32;
  const int64_t rows = simd.grain(type).rows;
  const int64_t tile = rows * simd.panel_width;
  const double flops = 2.0 * tile * kWords * kernels::cpu::numbers_per_word(type) * threads;

  return flops / least_seconds(threads, attempts, [&] {
           const Tensor words = at::full({simd.panel_width}, 0.5F, at::kFloat);  // Aligned.
           const auto* data = words.const_data_ptr<kernels::cpu::Word>();
           const kernels::cpu::Factors factors{{data, 0, 0}, {data, 0, 0}, kWords};
           std::vector<float> sums(tile);
           simd.multiply({&factors, 1}, type, {},
                         {sums.data(), rows, simd.panel_width, simd.panel_width}, {});
         });
}

// With a panel that stays in the first-level cache.
double measure_int8_peak(int threads, int attempts) {
  constexpr int64_t kRows = 12;
  constexpr int64_t kDepth = 384;
  constexpr int64_t kRepeats = 2000;
  const kernels::cpu::Simd& simd = kernels::cpu::simd();
  const int64_t width = simd.panel_width;
  return 2.0 * kRows * kDepth * width * kRepeats * threads / least_seconds(threads, attempts, [&] {
           const Tensor words = at::full({kDepth * width}, 0.5F, at::kFloat);
           const float* data = words.const_data_ptr<float>();
           std::vector<int8_t> codes(kDepth, 1);
           std::vector<kernels::cpu::Int8Scale> scales(kDepth, {1, 0});
           const std::vector<kernels::cpu::Int8Factors> sum(
               kRepeats, {{codes.data(), 0, scales.data(), 0}, data, data, kDepth});
           std::vector<float> sums(kRows * width);
           simd.multiply_int8(sum, {}, ops::Precision::kFloat32, {},
                              {sums.data(), kRows, width, width}, {});
         });
}

}  // namespace hone::backends::cpu
