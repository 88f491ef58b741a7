#include <cmath>

#include "hone/base/error.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

struct CheckLossOptions {
  std::optional<double> max_loss;

  void describe(config::Fields& field) {
    field("max_loss", max_loss, "Also fail when a step's loss is above this.").above(0);
  }
};

class CheckLoss final : public Observer {
 public:
  explicit CheckLoss(CheckLossOptions options) : options_(options) {}

  void on_start(Run& run) override {
    run_ = &run;
    saved_step_ = run.step;
  }

  void after_backward(Run& /*run*/, Metrics& metrics) override { check_loss(metrics); }

  void before_update(Run& /*run*/, Metrics& metrics) override {
    check_finite("the gradient norm", metrics.find("grad_norm").value_or(0));
  }

  // A step that is skipped for fp16 overflow gets only this call.
  void after_update(Run& /*run*/, Metrics& metrics) override { check_loss(metrics); }

  void after_evaluation(Run& /*run*/, Metrics& metrics) override {
    check_finite("the evaluation loss", metrics.find("eval_loss").value_or(0));
  }

  CallbackState save() override {
    saved_step_ = run_->step;
    return {};
  }

 private:
  void check_loss(const Metrics& metrics) const {
    const double loss = metrics.find("loss").value_or(0);
    check_finite("the loss", loss);
    if (options_.max_loss && loss > *options_.max_loss) {
      fail(fmt::format("the loss is {:.6g}, above max_loss of {}", loss, *options_.max_loss));
    }
  }

  void check_finite(std::string_view what, double value) const {
    if (std::isfinite(value)) return;
    fail(fmt::format("{} is {}", what, std::isnan(value) ? "not a number" : "infinite"));
  }

  [[noreturn]] void fail(const std::string& cause) const {
    const std::string kept = saved_step_ == 0 ? "there is no checkpoint yet"
                                              : "the last good checkpoint is " +
                                                    run_->folder.checkpoint(saved_step_).string();
    const bool half = run_->context.precision == ops::Precision::kFloat16;
    throw Error("step {}: {}; {}; try {}a lower optimizer.learning_rate or a longer warm-up",
                run_->step, cause, kept, half ? "train.precision bf16, " : "");
  }

  CheckLossOptions options_;
  const Run* run_ = nullptr;
  // Not read from the folder, where the newest checkpoint may be damaged or still being written.
  int64_t saved_step_ = 0;
};

}  // namespace

std::unique_ptr<Callback> make_check_loss(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<CheckLoss>(read_options<CheckLossOptions>(entry, key));
}

}  // namespace hone::train
