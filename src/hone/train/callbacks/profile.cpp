#include "hone/base/profile.h"

#include <sys/resource.h>

#include <algorithm>

#include "hone/backends/cpu/peak.h"
#include "hone/base/log.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/log_file.h"

namespace hone::train {
namespace {

// Some tens of steps of a deep model, and a file that Perfetto opens at once.
constexpr size_t kMostEvents = 200'000;

constexpr const char* kTraceFile = "profile.json";

struct ProfileOptions {
  void describe(config::Fields& /*field*/) {}
};

int64_t count_page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

class Profile final : public Observer {
 public:
  void check(const Run& run) override { check_log_file(run, kTraceFile); }

  void on_start(Run& run) override {
    if (run.last_step - run.step == 1) start(run);
  }

  void after_update(Run& run, Metrics& /*metrics*/) override {
    if (recording_) flops_ += run.step_flops / run.mesh.size();
  }

  // The first step also touches all memory, so it is left out.
  void after_step(Run& run, const Metrics& /*metrics*/) override {
    if (!recording_) {
      start(run);
      return;
    }
    ++steps_;
    seconds_ = recording_->seconds();
    faults_ = count_page_faults() - faults_before_;
    costs_ = {recording_->costs().begin(), recording_->costs().end()};
  }

  void on_finish(Run& run) override {
    if (steps_ == 0) return;
    const fs::path file = claim_log_file(run, kTraceFile);
    write_file_atomically(file, recording_->trace());
    recording_.reset();
    const bool is_cpu = run.trained.front().value.is_cpu();
    print_table(is_cpu ? backends::cpu::measure_peak_flops(run.context.precision, run.threads,
                                                           backends::cpu::kPeakAttempts)
                       : NAN);
    log::info("wrote a trace for Perfetto to {}", file.string());
  }

 private:
  void start(const Run& run) {
    if (!run.mesh.is_leader()) return;
    recording_.emplace(kMostEvents);
    faults_before_ = count_page_faults();
  }

  void print_row(std::string_view name, const profile::Cost& cost, double peak) const {
    const auto figure = [](double value, const char* unit = "") {
      return value > 0 ? fmt::format("{:.0f}{}", value, unit) : "";
    };
    const double rate = cost.flops / cost.seconds;
    fmt::print("{:<28}{:>10.1f}{:>7.1f}%{:>9}{:>9}{:>9}{:>8}\n", name, 1e3 * cost.seconds / steps_,
               100 * cost.seconds / seconds_, figure(1.0 * cost.calls / steps_), figure(rate / 1e9),
               figure(100 * rate / peak, "%"), figure(cost.bytes / cost.seconds / 1e9));
  }

  void print_table(double peak) {
    profile::Cost rest{seconds_};
    for (const auto& [name, cost] : costs_) rest.seconds -= cost.seconds;
    costs_.emplace_back("the rest", rest);
    std::ranges::sort(costs_, std::greater(), [](const auto& it) { return it.second.seconds; });
    fmt::print("{:<28}{:>10}{:>8}{:>9}{:>9}{:>9}{:>8}\n", "a step's", "ms", "share", "calls",
               "GFLOP/s", "of peak", "GB/s");
    for (const auto& [name, cost] : costs_) print_row(name, cost, peak);
    print_row("all, by model FLOPs", {seconds_, flops_}, peak);
    fmt::print("{} steps, with {} page faults each; the peak is {:.0f} GFLOP/s\n", steps_,
               faults_ / steps_, peak / 1e9);
  }

  std::optional<profile::Recording> recording_;
  std::vector<std::pair<std::string_view, profile::Cost>> costs_;
  int64_t steps_ = 0;
  double seconds_ = 0;
  double flops_ = 0;
  int64_t faults_before_ = 0;
  int64_t faults_ = 0;
};

}  // namespace

std::unique_ptr<Callback> make_profile(const config::Plugin& entry, const std::string& key) {
  read_options<ProfileOptions>(entry, key);
  return std::make_unique<Profile>();
}

}  // namespace hone::train
