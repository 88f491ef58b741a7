#include "hone/train/callbacks/best_score.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/config/keys.h"

namespace hone::train {

BestScore::BestScore(Goal goal, std::string place)
    : goal_(std::move(goal)), place_(std::move(place)) {}

void BestScore::watch(const Run& run) {
  const std::string& name = goal_.metric;
  if (run.is_score("eval_" + name))
    throw InputError("{0}.metric: `{1}` is logged as `eval_{1}`; use that", place_, name);
  if (goal_.mode == "auto") {
    const bool rises = run.is_score(name) || name.ends_with("/low") || name.ends_with("/high") ||
                       name.ends_with("accuracy") || name.find("reward") != std::string::npos ||
                       name.ends_with("margin") || name.find("pass@") != std::string::npos;
    if (!rises && !goal_.is_of_evaluations() && !name.ends_with("loss"))
      throw InputError(
          "{}.mode: hone cannot tell which way `{:.60}` is better; set it to `min` or `max`",
          place_, name);
    goal_.mode = rises ? "max" : "min";
  }
  if (!goal_.is_of_evaluations()) return;
  if (run.evaluation_metrics.empty()) {
    throw InputError("{}: this needs evaluations, and the run has none; set data.eval", place_);
  }
  if (std::ranges::count(run.evaluation_metrics, goal_.metric) == 0) {
    throw InputError("{}.metric: evaluations do not give `{:.60}`; use {}", place_, goal_.metric,
                     config::either(run.evaluation_metrics));
  }
  // A resume may change data.eval.
  fingerprint_ = Hasher().add(run.evaluation_fingerprint).hex();
  for (const auto& [set, files] : run.config.data.eval) {
    for (const fs::path file : files) data_[set].push_back(file.filename().string());
  }
}

std::optional<double> BestScore::after_evaluation(const Metrics& metrics) const {
  return goal_.is_of_evaluations() ? metrics.find(goal_.metric) : std::nullopt;
}

std::optional<double> BestScore::after_step(const Run& run, const Metrics& metrics) {
  if (goal_.is_of_evaluations()) return std::nullopt;
  if (const auto value = metrics.find(goal_.metric); value && std::isfinite(*value)) {
    sum_ += *value;
    ++count_;
  }
  const bool by_evaluations = !goal_.every && run.evaluates_regularly();
  const bool is_due =
      by_evaluations ? run.has_regular_evaluation() : run.step % goal_.every.value_or(1) == 0;
  if (is_due && count_ > 0) return std::exchange(sum_, 0) / std::exchange(count_, 0);
  const bool is_overdue = (is_due && (by_evaluations || goal_.every)) || run.is_ending();
  if (is_overdue && !value_ && count_ == 0 && !std::exchange(has_warned_, true)) {
    config::Names logged;
    for (const auto& [name, value] : metrics.entries()) logged.push_back(name);
    log::warn("{}.metric: no step so far has logged `{:.60}`; use {}", place_, goal_.metric,
              config::either(logged));
  }
  return std::nullopt;
}

void BestScore::save_sum(Json& state) const {
  if (count_ > 0) state["window"] = {goal_.metric, sum_, count_};
}

void BestScore::load_sum(const Json& state) {
  if (!state.contains("window") || state["window"].at(0) != goal_.metric) return;
  sum_ = state["window"].at(1);
  count_ = state["window"].at(2);
}

bool BestScore::offer(int64_t step, double value) {
  if (!std::isfinite(value)) return false;
  if (value_) {
    const double gain = goal_.mode == "max" ? value - *value_ : *value_ - value;
    if (gain <= goal_.min_delta) return false;
  }
  step_ = step;
  value_ = value;
  return true;
}

Json BestScore::record() const {
  return {{"step", step_},
          {"metric", goal_.metric},
          {"mode", goal_.mode},
          {"data", data_},
          {"data_fingerprint", fingerprint_},
          {"value", value_ ? Json(*value_) : Json()}};
}

bool BestScore::restore(const Json& record) {
  const auto field = [&](const char* name) { return record.value(name, Json()); };
  if (!field("step").is_number_integer() || !field("value").is_number()) return false;
  // Before format 3, a record had only the files' names.
  const bool has_same_data = record.contains("data_fingerprint")
                                 ? field("data_fingerprint") == fingerprint_
                                 : field("data") == data_;
  if (field("metric") != goal_.metric || field("mode") != goal_.mode || !has_same_data) {
    log::warn("{}: the metric, mode or data.eval has changed, so earlier scores no longer count",
              place_);
    return false;
  }
  step_ = field("step").get<int64_t>();
  value_ = field("value").get<double>();
  return true;
}

}  // namespace hone::train
