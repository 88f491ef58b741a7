#include "hone/base/error.h"
#include "hone/train/callbacks/best_score.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

struct EarlyStoppingOptions {
  Goal goal;
  int64_t patience = 3;

  void describe(config::Fields& field) {
    goal.describe(field);
    field("patience", patience, "Stop after this many values in a row without a gain.").at_least(1);
  }
};

class EarlyStopping final : public Observer {
 public:
  EarlyStopping(const EarlyStoppingOptions& options, const std::string& place)
      : best_(options.goal, place), patience_(options.patience), place_(place) {}

  void check(const Run& run) override {
    best_.watch(run);
    if (best_.is_of_evaluations() && !run.evaluates_regularly()) {
      throw InputError(
          "{}: the run evaluates only at its end, too late to stop early; set "
          "train.eval_every or eval.every_epoch",
          place_);
    }
  }

  void load(const CallbackState& state) override {
    if (best_.restore(state.values)) misses_ = state.values.value("misses", int64_t{0});
    best_.load_sum(state.values);
  }

  // More steps alone do not revive a run that has stopped.
  void on_start(Run& run) override {
    if (should_stop(run)) run.stop_reason = reason() + "; raise the patience too to go on";
  }

  void after_evaluation(Run& run, Metrics& metrics) override {
    // Counting the extra evaluation at a run's end would make a lengthened run stop sooner than
    // one that was always that long.
    if (run.has_regular_evaluation()) count(run, best_.after_evaluation(metrics));
  }

  void after_step(Run& run, const Metrics& metrics) override {
    count(run, best_.after_step(run, metrics));
  }

  CallbackState save() override {
    CallbackState state;
    state.values = best_.record();
    state.values["misses"] = misses_;
    best_.save_sum(state.values);
    return state;
  }

 private:
  void count(Run& run, std::optional<double> value) {
    if (!value) return;
    misses_ = best_.offer(run.step, *value) ? 0 : misses_ + 1;
    if (should_stop(run)) run.stop_reason = reason();
  }

  bool should_stop(const Run& run) const { return misses_ >= patience_ && !run.is_ending(); }

  std::string reason() const {
    return fmt::format("{} has not improved since step {}", best_.metric(), best_.step());
  }

  BestScore best_;
  int64_t patience_;
  std::string place_;
  int64_t misses_ = 0;
};

}  // namespace

std::unique_ptr<Callback> make_early_stopping(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<EarlyStopping>(read_options<EarlyStoppingOptions>(entry, key),
                                         place_of(entry, key));
}

}  // namespace hone::train
