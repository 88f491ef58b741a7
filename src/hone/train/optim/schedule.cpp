#include "hone/train/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hone/base/error.h"

namespace hone::train {
namespace {

double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

// Rounded up in fp64, as transformers does.
int64_t share_of(int64_t length, double share) {
  return static_cast<int64_t>(std::ceil(std::min(static_cast<double>(length) * share, 0x1p62)));
}

int64_t warmup_of(const config::Schedule& config, int64_t length) {
  return config.warmup_ratio ? share_of(length, *config.warmup_ratio) : config.warmup_steps;
}

// A moment after the warm-up.
struct Point {
  const config::Schedule& config;
  int64_t done;
  int64_t warmup;
  int64_t length;

  int64_t elapsed() const { return done - warmup; }
  double progress() const { return std::min(ratio(elapsed(), length - warmup), 1.0); }

  // From the start at a height of 1 to the end at 0.
  double between_ends(double height) const {
    return std::lerp(config.end_factor, config.start_factor, height);
  }
  // For the curves that never end.
  double above_floor(double height) const {
    return std::max(config.end_factor, config.start_factor * height);
  }
};

double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double constant(const Point& at) { return at.config.start_factor; }

double linear(const Point& at) { return at.between_ends(1 - at.progress()); }

double cosine(const Point& at) {
  if (at.progress() == 1) return at.config.end_factor;
  const double cycles_done = static_cast<double>(at.config.cycles) * at.progress();
  return at.between_ends(half_cosine(std::fmod(cycles_done, 1)));
}

double polynomial(const Point& at) {
  return at.between_ends(std::pow(1 - at.progress(), at.config.power));
}

double exponential(const Point& at) {
  return at.above_floor(
      std::pow(at.config.gamma, ratio(at.elapsed(), at.config.every.value_or(1))));
}

double step(const Point& at) {
  const auto is_past = [&](int64_t milestone) { return milestone <= at.done; };
  const int64_t drops = at.config.every ? at.elapsed() / *at.config.every
                                        : std::ranges::count_if(at.config.milestones, is_past);
  return at.above_floor(std::pow(at.config.gamma, static_cast<double>(drops)));
}

double inverse_sqrt(const Point& at) {
  const int64_t timescale = at.config.timescale.value_or(at.warmup > 0 ? at.warmup : 10000);
  return at.above_floor(1 / std::sqrt(1 + ratio(at.elapsed(), timescale)));
}

// A decay that is longer than what the warm-up leaves is cut to that.
double warmup_stable_decay(const Point& at) {
  const int64_t wanted = at.config.decay_steps.value_or(share_of(at.length, at.config.decay_ratio));
  const int64_t decay = std::min(wanted, at.length - at.warmup);
  const double progress = std::clamp(ratio(at.done - (at.length - decay), decay), 0.0, 1.0);
  if (at.config.decay_shape == config::DecayShape::kCosine) {
    return at.between_ends(half_cosine(progress));
  }
  const bool straight = at.config.decay_shape == config::DecayShape::kLinear;
  return at.between_ends(1 - (straight ? progress : std::sqrt(progress)));
}

double inverse_time(const Point& at) {
  double slopes = std::pow(at.elapsed(), at.config.power) / at.config.every.value_or(1);
  if (at.config.staircase) slopes = std::floor(slopes);
  return at.above_floor(1 / (1 + at.config.slope * slopes));
}

// Falls from 1 to 0 as `progress` rises from 0 to 1.
double way_left(config::Path path, double progress) {
  if (path == config::Path::kHold) return progress < 1 ? 1 : 0;
  return path == config::Path::kCosine ? half_cosine(progress) : 1 - progress;
}

double cyclic(const Point& at) {
  const config::Schedule& config = at.config;
  const auto out = static_cast<double>(config.every.value());
  const auto back = static_cast<double>(config.return_steps.value_or(*config.every));
  const double place = std::fmod(at.elapsed(), out + back);
  const double swing = place < out ? 1 - way_left(config.path, place / out)
                                   : way_left(config.path, (place - out) / back);
  const double fading = std::pow(config.gamma, at.elapsed()) *
                        std::pow(config.cycle_gamma, std::floor(at.elapsed() / (out + back)));
  return at.between_ends(1 - swing * fading);
}

double points(const Point& at) {
  const std::vector<config::SchedulePoint>& all = at.config.points;
  const auto done = static_cast<double>(at.done);
  const auto to = std::ranges::upper_bound(all, done, {}, &config::SchedulePoint::step);
  if (to == all.begin()) return to->factor;
  const config::SchedulePoint& from = *(to - 1);
  if (to == all.end()) return from.factor;
  const double left =
      std::pow(way_left(to->path, (done - from.step) / (to->step - from.step)), to->power);
  return to->path == config::Path::kGeometric
             ? to->factor * std::pow(from.factor / to->factor, left)
             : std::lerp(to->factor, from.factor, left);
}

struct Curve {
  std::string_view name;
  double (*factor)(const Point&);
};

constexpr auto kCurves = std::to_array<Curve>({
    {"constant", constant},
    {"linear", linear},
    {"cosine", cosine},
    {"polynomial", polynomial},
    {"exponential", exponential},
    {"step", step},
    {"inverse_sqrt", inverse_sqrt},
    {"inverse_time", inverse_time},
    {"wsd", warmup_stable_decay},
    {"cyclic", cyclic},
    {"points", points},
});

double factor_at(const config::Schedule& config, int64_t done, int64_t steps_left) {
  const int64_t length = config.steps.value_or(steps_left);
  if (config.steps) done = std::min(done, length);
  if (config.name == "sequence") {
    int64_t start = 0;
    const config::Schedule* phase = &config.phases.at(0);
    for (; phase != &config.phases.back() && done - start >= phase->steps.value(); ++phase) {
      start += *phase->steps;
    }
    return factor_at(*phase, done - start, length - start);
  }
  if (config.name == "product") {
    double factor = 1;
    for (const config::Schedule& part : config.phases) factor *= factor_at(part, done, length);
    return factor;
  }
  const int64_t warmup = warmup_of(config, length);
  if (done < warmup) {
    return std::lerp(config.warmup_start_factor, config.start_factor, ratio(done, warmup));
  }
  const auto* curve = std::ranges::find(kCurves, config.name, &Curve::name);
  require(curve != kCurves.end(), "there is no schedule named {}", config.name);
  return curve->factor({config, done, warmup, length});
}

}  // namespace

Schedule make_schedule(const config::Schedule& config, int64_t total_steps) {
  return [config, total_steps](int64_t done) { return factor_at(config, done, total_steps); };
}

}  // namespace hone::train
