#include "hone/backends/cpu/peak.h"

#include <ATen/ops/full.h>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/stopwatch.h"
#include "hone/ops/tensor.h"

namespace hone::backends::cpu {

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

  double best = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const Stopwatch watch;
    kernels::cpu::parallel_tasks(threads, [&](int64_t /*thread*/) {
      const Tensor words = at::full({simd.panel_width}, 0.5F, at::kFloat);  // Aligned.
      const auto* data = words.const_data_ptr<kernels::cpu::Word>();
      const kernels::cpu::Factors factors{{data, 0, 0}, {data, 0, 0}, kWords};
      std::vector<float> sums(tile);
      simd.multiply({&factors, 1}, type, {},
                    {sums.data(), rows, simd.panel_width, simd.panel_width}, {});
    });
    best = std::max(best, flops / watch.seconds());
  }
  return best;
}

}  // namespace hone::backends::cpu
