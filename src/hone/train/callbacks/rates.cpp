#include <algorithm>
#include <vector>

#include "hone/backends/cpu/peak.h"
#include "hone/base/log.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

constexpr double kTera = 1e12;

struct RatesOptions {
  config::Auto<double> peak_tflops;

  void describe(config::Fields& field) {
    field("peak_tflops", peak_tflops,
          "The multiply-add peak of all processes together; `auto` measures a CPU's.")
        .above(0);
  }
};

class Rates final : public Observer {
 public:
  explicit Rates(const RatesOptions& options) : peak_tflops_(options.peak_tflops) {}

  void on_start(Run& run) override {
    if (peak_tflops_ || !run.trained.front().value.is_cpu()) return;
    peak_tflops_ = backends::cpu::measure_peak_flops(run.context.precision, run.threads,
                                                     backends::cpu::kPeakAttempts) /
                   kTera;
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
