#pragma once

#include "hone/train/callback.h"

namespace hone::train {

// A callback whose hooks are Python's. They run in the leader alone. The other ranks help it to
// generate, and get the metrics that it sets.
class PythonHooks : public Observer {
 public:
  // A logger exists in the leader alone, so it has no such help.
  explicit PythonHooks(bool is_logger = false) : is_logger_(is_logger) {}

  void check(const Run& run) override { is_leader_ = run.mesh.is_leader(); }
  void on_start(Run& run) override { tell("on_start", run, {}); }
  void before_training(Run& run, const Metrics& metrics) override {
    tell("before_training", run, metrics);
  }
  void after_update(Run& run, Metrics& metrics) override {
    metrics = tell("after_update", run, metrics);
  }
  void after_evaluation(Run& run, Metrics& metrics) override {
    metrics = tell("after_evaluation", run, metrics);
  }
  void after_step(Run& run, const Metrics& metrics) override { tell("after_step", run, metrics); }
  void on_finish(Run& run) override { tell("on_finish", run, {}); }

 protected:
  // From {prompts, options} to {texts}, or to {error} for a bad request.
  using Generate = std::function<Json(const Json&)>;

  // Calls the hook. Gives {set: {metric: value}, stop_reason}.
  virtual Json notify(const char* event, Run& run, const Metrics& metrics,
                      const Generate& generate) = 0;
  bool is_leader() const { return is_leader_; }

 private:
  Metrics tell(const char* event, Run& run, Metrics metrics);

  bool is_logger_;
  bool is_leader_ = true;
};

}  // namespace hone::train
