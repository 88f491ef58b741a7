#pragma once

#include <algorithm>

#include "hone/config/fields.h"

namespace hone::config {

enum class DecayShape { kCosine, kLinear, kOneMinusSqrt };
inline Names names_of(DecayShape /*tag*/) { return {"cosine", "linear", "1-sqrt"}; }

enum class Path { kLinear, kCosine, kGeometric, kHold };
inline Names names_of(Path /*tag*/) { return {"linear", "cosine", "geometric", "hold"}; }

struct SchedulePoint {
  double step = 0;
  double factor = 0;
  Path path = Path::kLinear;
  double power = 1;

  void describe(Fields& field) {
    field("step", step, "Steps done; it may be a fraction.").at_least(0).required();
    field("factor", factor, "The factor there.").at_least(0).required();
    field("path", path, "The way from the point before; `hold` jumps at the end.");
    field("power", power, "An exponent on the share of the way that is left.").above(0);
  }
};

// Factors multiply the optimizer's learning rate.
struct Schedule {
  std::string name = "cosine";
  std::optional<int64_t> steps;
  int64_t warmup_steps = 0;
  std::optional<double> warmup_ratio;  // If set, it stands in place of warmup_steps.
  double warmup_start_factor = 0;
  double start_factor = 1;
  double end_factor = 0;
  int64_t cycles = 1;
  double power = 1;
  double gamma = 0.1;
  std::optional<int64_t> every;
  std::vector<int64_t> milestones;
  std::optional<int64_t> timescale;
  std::optional<int64_t> decay_steps;  // If set, it stands in place of decay_ratio.
  double decay_ratio = 0.1;
  DecayShape decay_shape = DecayShape::kCosine;
  std::vector<Schedule> phases;
  std::vector<SchedulePoint> points;
  Path path = Path::kLinear;
  std::optional<int64_t> return_steps;
  double cycle_gamma = 1;
  double slope = 1;
  bool staircase = false;

  void describe(Fields& field) {
    field("name", name, "How the learning rate falls after the warm-up.")
        .choices({"constant", "linear", "cosine", "polynomial", "exponential", "step",
                  "inverse_sqrt", "inverse_time", "wsd", "cyclic", "points", "sequence", "product"})
        .known_as({"lr_scheduler_type"});
    field("steps", steps,
          "Its length with the warm-up, if not the run's; the last rate then holds.")
        .at_least(1);
    describe_levels(field);
    describe_curves(field);
    describe_waves(field);
    field("phases", phases,
          "Schedules that run in turn, all but the last with `steps`; or that are multiplied.")
        .required()
        .only_if(is_compound(), "name is sequence or product");
    field("points", points, "The curve's corners, in order; the last factor holds.")
        .required()
        .only_if(name == "points", "name is points");
  }

  void check(const Written& written) {
    if (warmup_ratio && written.has("warmup_steps")) choose_warmup(written);
    if (steps && warmup_steps > *steps) {
      written.refuse("warmup_steps", "it is more than `steps`, which includes the warm-up");
    }
    if (is_compound()) check_phases(written);
    if (name == "points") check_points(written);
    if (name == "cyclic") {
      if (!written.has("gamma")) gamma = 1;
      if (!every) written.refuse("every", "missing; set it to the steps of half a cycle");
      if (path == Path::kGeometric) written.refuse("path", "use linear, cosine or hold");
    }
    if (name == "wsd" && !written.has("warmup_start_factor")) warmup_start_factor = end_factor;
    if (name == "step" && every.has_value() == !milestones.empty()) {
      written.refuse("name", "`step` needs either `every` or `milestones`; set one of them");
    }
    if (name == "exponential" && !written.has("gamma")) {
      written.refuse("gamma", "missing; set it to the factor per step, such as 0.999");
    }
    const bool only_falls = is_geometric() || name == "inverse_sqrt";
    if (only_falls && end_factor > start_factor) {
      written.refuse("end_factor", "this floor is above `start_factor`; lower it");
    }
  }

 private:
  bool is_geometric() const { return name == "exponential" || name == "step"; }
  bool is_compound() const { return name == "sequence" || name == "product"; }

  void describe_levels(Fields& field) {
    const bool single = !is_compound() && name != "points";
    const std::string when = "name is not points, sequence or product";
    field("warmup_steps", warmup_steps, "Steps over which the rate rises.")
        .at_least(0)
        .only_if(single, when);
    field("warmup_ratio", warmup_ratio, "The warm-up as a share of the length, rounded up.")
        .at_least(0)
        .at_most(1)
        .only_if(single, when);
    field("warmup_start_factor", warmup_start_factor,
          "The factor on the rate as the warm-up starts; `end_factor` for wsd.")
        .at_least(0)
        .only_if(single, when);
    field("start_factor", start_factor, "The factor on the rate as the warm-up ends.")
        .at_least(0)
        .only_if(single, when);
    field("end_factor", end_factor, "The floor: the factor at which the curve ends.")
        .at_least(0)
        .known_as({"floor", "min_lr", "min_lr_rate", "min_lr_ratio"})
        .only_if(single && name != "constant", "name is not constant, points, sequence or product");
  }

  void describe_curves(Fields& field) {
    field("cycles", cycles, "How many times the curve falls, restarting from the top.")
        .at_least(1)
        .known_as({"num_cycles", "restarts"})
        .only_if(name == "cosine", "name is cosine");
    field("power", power, "The exponent.")
        .above(0)
        .only_if(name == "polynomial" || name == "inverse_time",
                 "name is polynomial or inverse_time");
    field("gamma", gamma, "What the rate is multiplied by; exponential has no default.")
        .above(0)
        .at_most(1)
        .known_as({"decay_rate"})
        .only_if(is_geometric() || name == "cyclic", "name is exponential, step or cyclic");
    field(
        "every", every,
        "Steps for each multiplication by `gamma` (1 for exponential), for each `slope`, or from a "
        "cycle's start to its `end_factor`.")
        .at_least(1)
        .known_as({"step_size"})
        .only_if(is_geometric() || name == "cyclic" || name == "inverse_time",
                 "name is exponential, step, cyclic or inverse_time");
    field("milestones", milestones, "Steps after which the rate drops, in place of `every`.")
        .at_least(1)
        .only_if(name == "step", "name is step");
    field("timescale", timescale, "Steps until the rate is 1/√2; by default the warm-up, or 10000.")
        .at_least(1)
        .only_if(name == "inverse_sqrt", "name is inverse_sqrt");
    const bool wsd = name == "wsd";
    field("decay_steps", decay_steps, "The length of the final decay, in place of `decay_ratio`.")
        .at_least(1)
        .only_if(wsd, "name is wsd");
    field("decay_ratio", decay_ratio, "The final decay as a share of the length, rounded up.")
        .above(0)
        .at_most(1)
        .only_if(wsd && !decay_steps, "name is wsd and `decay_steps` is not set");
    field("decay_shape", decay_shape, "The curve of the final decay.")
        .known_as({"decay_type"})
        .only_if(wsd, "name is wsd");
  }

  void describe_waves(Fields& field) {
    const bool cyclic = name == "cyclic";
    field("path", path, "The way to `end_factor` and back.").only_if(cyclic, "name is cyclic");
    field("return_steps", return_steps, "The length of the way back; by default `every`.")
        .at_least(1)
        .only_if(cyclic, "name is cyclic");
    field("cycle_gamma", cycle_gamma,
          "A factor on the swing for each cycle, as `gamma` is by step.")
        .above(0)
        .at_most(1)
        .only_if(cyclic, "name is cyclic");
    const bool inverse = name == "inverse_time";
    field("slope", slope, "What the divisor grows by in `every` steps.")
        .at_least(0)
        .only_if(inverse, "name is inverse_time");
    field("staircase", staircase, "Let it grow only by whole slopes.")
        .only_if(inverse, "name is inverse_time");
  }

  void check_points(const Written& written) const {
    if (points.empty()) written.refuse("points", "the list is empty; give a step and a factor");
    for (size_t i = 1; i < points.size(); ++i) {
      const SchedulePoint& from = points[i - 1];
      const SchedulePoint& to = points[i];
      if (to.step < from.step) written.refuse("points", "the steps fall; put them in order");
      if (to.path == Path::kGeometric && from.factor * to.factor == 0) {
        written.refuse("points", "a geometric path cannot touch 0; use another path or factor");
      }
    }
  }

  // The key from the stronger layer stands. A resolved config has the ratio beside 0 steps.
  void choose_warmup(const Written& written) {
    const int lead = written.strength("warmup_steps") - written.strength("warmup_ratio");
    if (lead == 0 && warmup_steps > 0) {
      written.refuse("warmup_ratio", "`warmup_steps` is set too; keep one of them");
    }
    if (lead > 0) {
      warmup_ratio.reset();
    } else {
      warmup_steps = 0;
    }
  }

  void check_phases(const Written& written) const {
    if (phases.empty()) written.refuse("phases", "the list is empty; give a schedule");
    const auto is_endless = [](const Schedule& phase) { return !phase.steps; };
    if (name == "sequence" && std::any_of(phases.begin(), phases.end() - 1, is_endless)) {
      written.refuse("phases", "a phase before the last has no `steps`; give each its length");
    }
  }
};

}  // namespace hone::config
