#include <cmath>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/builtin.h"

namespace hone::train {
namespace {

constexpr double kSecondsPerLine = 10;
constexpr double kSecondsPerRedraw = 0.1;
constexpr double kRateMemory = 0.9;  // The rate is that of about the last ten steps.

class ProgressLogger final : public Observer {
 public:
  ~ProgressLogger() override { log::clear_bar(); }

  void on_start(Run& run) override {
    on_terminal_ = log::on_terminal();
    first_step_ = run.step + 1;
    since_start_ = {};
    if (!run.is_ending()) log::show_bar(label(run), fraction(run), "");
  }

  void before_training(Run& run, const Metrics& metrics) override {
    report_evaluation(run, metrics);
    since_start_ = {};
  }

  void after_step(Run& run, const Metrics& metrics) override {
    recent_tokens_ = recent_tokens_ * kRateMemory + metrics.find("tokens").value_or(0);
    recent_seconds_ = recent_seconds_ * kRateMemory + metrics.find("seconds").value_or(0);
    if (run.is_ending()) {
      log::clear_bar();
    } else if (on_terminal_ &&
               (run.step == first_step_ || since_bar_.seconds() >= kSecondsPerRedraw)) {
      log::show_bar(label(run), fraction(run), details(run, metrics));
      since_bar_ = {};
    }
    if (wants_line(run)) {
      log::info("{}  {}", label(run), details(run, metrics));
      since_line_ = {};
    }
    report_evaluation(run, metrics);
  }

  void on_finish(Run& run) override {
    if (!run.stop_reason.empty()) log::info("stopped after step {}: {}", run.step, run.stop_reason);
  }

 private:
  bool wants_line(const Run& run) const {
    if (run.is_ending()) return true;
    if (const auto& every = run.config.train.log_every) return run.step % *every == 0;
    return !on_terminal_ && (run.step == first_step_ || since_line_.seconds() >= kSecondsPerLine);
  }

  static std::string label(const Run& run) {
    return fmt::format("step {}/{}", run.step, run.last_step);
  }

  static double fraction(const Run& run) { return static_cast<double>(run.step) / run.last_step; }

  std::string details(const Run& run, const Metrics& metrics) const {
    std::string text = fmt::format("loss {:.4f}  {} tokens/s", metrics.find("loss").value_or(NAN),
                                   format_count(std::llround(recent_tokens_ / recent_seconds_)));
    if (const auto reward = metrics.find("reward"))
      text = fmt::format("reward {:.3f}  {}", *reward, text);
    if (run.is_ending()) return text;
    // By the clock, so that evaluations and saves count too.
    const double per_step = since_start_.seconds() / (run.step - first_step_ + 1);
    return fmt::format("{}  {} left", text, format_duration(per_step * (run.last_step - run.step)));
  }

  static std::string describe_score(const std::string& name, const Metrics& metrics) {
    const auto figure = [&](const char* ending) {
      return metrics.find(name + ending).value_or(NAN);
    };
    const std::string text = fmt::format("{} {:.3f} ({:.3f} to {:.3f})", name, figure(""),
                                         figure("/low"), figure("/high"));
    return metrics.find(name + "/base")
               ? fmt::format("{}; before training {:.3f}", text, figure("/base"))
               : text;
  }

  static void report_evaluation(const Run& run, const Metrics& metrics) {
    std::string scores;
    std::string lines;
    for (const std::string& name : run.evaluation_metrics) {
      const std::optional<double> value = metrics.find(name);
      if (!value || name.ends_with("/low") || name.ends_with("/high")) continue;
      if (run.is_score(name)) {
        lines += "\n  " + describe_score(name, metrics);
        continue;
      }
      // A model may get most tokens right and no answer.
      const bool counts_tokens = name.ends_with("accuracy") && metrics.find("eval_perplexity");
      scores += fmt::format("  {} {:.5g}{}", name, *value, counts_tokens ? " (of tokens)" : "");
    }
    if (!scores.empty()) log::info("{}{}{}", label(run), scores, lines);
  }

  bool on_terminal_ = false;
  int64_t first_step_ = 1;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
  Stopwatch since_start_;
  Stopwatch since_line_;
  Stopwatch since_bar_;
};

}  // namespace

std::unique_ptr<Callback> make_progress(const config::Plugin& entry, const std::string& key) {
  read_options<NoOptions>(entry, key);
  return std::make_unique<ProgressLogger>();
}

}  // namespace hone::train
