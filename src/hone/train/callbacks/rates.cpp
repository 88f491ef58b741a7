#include <ATen/ops/full.h>

#include <algorithm>
#include <vector>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/kernels/cpu/simd.h"
#include "hone/kernels/cpu/threads.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

namespace cpu = kernels::cpu;

constexpr double kTera = 1e12;

struct RatesOptions {
  config::Auto<double> peak_tflops;

  void describe(config::Fields& field) {
    field("peak_tflops", peak_tflops,
          "The multiply-add peak of all processes together; `auto` measures a CPU's.")
        .above(0);
  }
};

// Times the products' inner loop on one tile. Strides of zero make every step read the same few
// cache lines, so that only the arithmetic counts.
double measure_peak_flops(ops::Precision precision, int threads) {
  constexpr int64_t kWords = 400'000;  // Some milliseconds, far longer than waking the threads.
  constexpr int kAttempts = 24;
  const cpu::Simd& simd = cpu::simd();
  // Without the instruction, 16-bit numbers are multiplied as fp32 ones.
  const bool pairs = precision == ops::Precision::kBFloat16 && simd.native_bf16;
  const ops::Precision type = pairs ? precision : ops::Precision::kFloat32;
  const int64_t tile = simd.tile_rows * simd.panel_width;
  const double flops = 2.0 * tile * kWords * cpu::numbers_per_word(type) * threads;

  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Stopwatch watch;
    cpu::parallel_tasks(threads, [&](int64_t /*thread*/) {
      const Tensor words = at::full({simd.panel_width}, 0.5F, at::kFloat);  // Aligned.
      const auto* data = words.const_data_ptr<cpu::Word>();
      const cpu::Factors factors{{data, 1, 0}, {data, 0, 0}, kWords};
      std::vector<float> sums(tile);
      simd.multiply({&factors, 1}, type, {},
                    {sums.data(), simd.tile_rows, simd.panel_width, simd.panel_width}, {});
    });
    best = std::max(best, flops / watch.seconds());
  }
  return best;
}

class Rates final : public Callback {
 public:
  explicit Rates(const RatesOptions& options) : peak_tflops_(options.peak_tflops) {}

  void on_start(Run& run) override {
    if (peak_tflops_ || !run.trained.front().value.is_cpu()) return;
    peak_tflops_ = measure_peak_flops(run.context.precision, run.threads) / kTera;
    run.mesh.sum({&*peak_tflops_, 1});
    log::info("measured a multiply-add peak of {:.3g} TFLOP/s", *peak_tflops_);
  }

  void after_update(Run& run, Metrics& metrics) override {
    const double seconds = metrics.find("seconds").value();
    const double tflops = run.step_flops / seconds / kTera;
    metrics.set("tokens_per_second", metrics.find("tokens").value() / seconds);
    metrics.set("tflops_per_second", tflops);
    if (peak_tflops_) metrics.set("share_of_peak", tflops / *peak_tflops_);
  }

 private:
  std::optional<double> peak_tflops_;
};

}  // namespace

std::unique_ptr<Callback> make_rates(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<Rates>(read_options<RatesOptions>(entry, key));
}

}  // namespace hone::train
