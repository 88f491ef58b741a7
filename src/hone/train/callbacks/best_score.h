#pragma once

#include <optional>
#include <string>

#include "hone/train/callback.h"

namespace hone::train {

// The options that say what makes the model of one step better than that of another.
struct Goal {
  std::string metric = "eval_loss";
  std::string mode = "auto";
  double min_delta = 0;
  std::optional<int64_t> every;

  bool is_of_evaluations() const { return metric.starts_with("eval"); }

  void describe(config::Fields& field) {
    field("metric", metric, "The logged metric to watch.").known_as({"monitor"});
    field("mode", mode,
          "Which way is better; `auto` is `max` for a score, an accuracy or a reward.")
        .choices({"auto", "min", "max"});
    field("min_delta", min_delta, "A gain counts only if it is larger than this.").at_least(0);
    field("every", every,
          "Steps over which a metric of training is averaged; by default those between "
          "evaluations, or 1.")
        .at_least(1)
        .only_if(!is_of_evaluations(), "`metric` is not one of evaluations");
  }
};

// The best value of a metric so far.
class BestScore {
 public:
  // Errors start with `place`.
  BestScore(Goal goal, std::string place);

  // Comes first. An InputError if the run cannot have the metric.
  void watch(const Run& run);

  // Each gives the value to compare at this step, if there is one. That of a metric of training is
  // its mean since the last.
  std::optional<double> after_evaluation(const Metrics& metrics) const;
  std::optional<double> after_step(const Run& run, const Metrics& metrics);
  // Keeps the value and returns true if it beats the best.
  bool offer(int64_t step, double value);
  // What after_step() has summed.
  void save_sum(Json& state) const;
  void load_sum(const Json& state);

  Json record() const;
  // Returns false, and changes nothing, if the record is of another metric, mode or data.
  bool restore(const Json& record);

  bool is_of_evaluations() const { return goal_.is_of_evaluations(); }
  const std::string& metric() const { return goal_.metric; }
  int64_t step() const { return step_; }
  std::optional<double> value() const { return value_; }

 private:
  Goal goal_;
  std::string place_;
  std::string fingerprint_;
  Json data_ = Json::object();
  int64_t step_ = 0;
  std::optional<double> value_;
  double sum_ = 0;
  int64_t count_ = 0;
  bool has_warned_ = false;
};

}  // namespace hone::train
