#include "hone/train/sparsity/timetable.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hone::train {
namespace {

using Algorithm = config::SparsityAlgorithm;
using Curve = config::SparsityCurve;

// As each algorithm's paper has it.
Curve usual_curve(Algorithm algorithm) {
  if (algorithm == Algorithm::kGmp) return Curve::kCubic;
  return algorithm == Algorithm::kRigl ? Curve::kCosine : Curve::kConstant;
}

}  // namespace

Timetable::Timetable(config::Sparsity config, int64_t run_steps)
    : config_(std::move(config)), stop_(config_.stop.value_or(run_steps - run_steps / 4)) {}

int64_t Timetable::latest_update(int64_t step) const {
  if (config_.algorithm == Algorithm::kStatic) return 0;
  // Gradual pruning must reach its level, even if `stop` falls between two updates.
  if (config_.algorithm == Algorithm::kGmp && step >= stop_) return stop_;
  const int64_t elapsed = std::min(step, stop_ - 1) - config_.start;
  return elapsed < 0 ? 0 : config_.start + elapsed - elapsed % config_.every;
}

double Timetable::level(int64_t step) const {
  if (config_.algorithm != Algorithm::kGmp) return config_.level;
  return std::lerp(config_.level, config_.initial_level, height(step));
}

double Timetable::drop_fraction(int64_t step) const { return config_.drop_fraction * height(step); }

// Falls from 1 at `start` to 0 at `stop`.
double Timetable::height(int64_t step) const {
  if (step >= stop_) return 0;
  if (step <= config_.start) return 1;
  const double progress =
      static_cast<double>(step - config_.start) / static_cast<double>(stop_ - config_.start);
  switch (config_.schedule.value_or(usual_curve(config_.algorithm))) {
    case Curve::kLinear:
      return 1 - progress;
    case Curve::kCosine:
      return (1 + std::cos(std::numbers::pi * progress)) / 2;
    case Curve::kCubic:
      return std::pow(1 - progress, 3);
    case Curve::kConstant:
      break;
  }
  return 1;
}

}  // namespace hone::train
