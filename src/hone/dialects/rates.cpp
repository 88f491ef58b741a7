#include "hone/dialects/rates.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace hone::dialects {
namespace {

// The later parts of a product are factors, not rates.
void for_each_rate(Json& rates, const std::function<void(Json&)>& visit) {
  for (const char* key : {"start_factor", "end_factor", "factor"}) {
    if (rates.contains(key)) visit(rates[key]);
  }
  for (const char* list : {"points", "phases"}) {
    if (!rates.contains(list)) continue;
    for (Json& part : rates[list]) {
      for_each_rate(part, visit);
      if (rates["name"] == "product") break;
    }
  }
}

void divide(Json& rates, double divisor) {
  if (divisor > 0) for_each_rate(rates, [&](Json& rate) { rate = rate.get<double>() / divisor; });
}

Json whole_if_it_is(double step) {
  return step == std::floor(step) && step < 0x1p53 ? Json(static_cast<int64_t>(step)) : Json(step);
}

bool can_be_joined(const std::vector<Phase>& phases) {
  return std::ranges::all_of(phases, [&](const Phase& phase) {
    return phase.rates["name"] == "points" &&
           (&phase == &phases.back() || phase.rates["points"].back()["step"] <= phase.steps);
  });
}

Json joined(const std::vector<Phase>& phases) {
  Json points = Json::array();
  double start = 0;
  for (const Phase& phase : phases) {
    bool is_first = true;
    for (Json point : phase.rates["points"]) {
      point["step"] = whole_if_it_is(point["step"].get<double>() + start);
      if (std::exchange(is_first, false) && !points.empty()) {
        if (points.back()["step"] == point["step"] && points.back()["factor"] == point["factor"])
          continue;
        point["path"] = "hold";
      }
      points.push_back(std::move(point));
    }
    start += phase.steps;
  }
  return {{"name", "points"}, {"points", points}};
}

// A line or a cosine after a warm-up has a name.
Json plainest(const Json& schedule) {
  if (schedule["name"] != "points") return schedule;
  const Json& points = schedule["points"];
  if (points.size() == 1) return {{"name", "constant"}};
  const Json& peak = points[points.size() - 2];
  const Json& end = points.back();
  const std::string path = end.value("path", "linear");
  const bool is_plain = points.size() <= 3 && (path == "linear" || path == "cosine") &&
                        !peak.contains("path") && !peak.contains("power") &&
                        !end.contains("power") && peak["step"].is_number_integer() &&
                        end["step"].is_number_integer() && end["step"] > peak["step"];
  if (!is_plain) return schedule;
  Json named = {{"name", path}, {"steps", end["step"]}};
  if (points.size() == 3) {
    named["warmup_steps"] = peak["step"];
    if (points[0]["factor"] != 0) named["warmup_start_factor"] = points[0]["factor"];
  }
  if (peak["factor"] != 1) named["start_factor"] = peak["factor"];
  if (end["factor"] != 0) named["end_factor"] = end["factor"];
  return named;
}

}  // namespace

Json through(const std::vector<Corner>& corners) {
  Json points = Json::array();
  for (const auto& [step, rate, path, power] : corners) {
    // Of corners at step 0, only the last is ever seen.
    if (step <= 0) points.clear();
    Json point = {{"step", whole_if_it_is(std::max(step, 0.0))}, {"factor", rate}};
    if (!points.empty() && std::string_view(path) != "linear") point["path"] = path;
    if (!points.empty() && power != 1) point["power"] = power;
    points.push_back(std::move(point));
  }
  return {{"name", "points"}, {"points", points}};
}

Json decaying(double rate, double gamma, int64_t every, bool staircase) {
  return {{"name", staircase ? "step" : "exponential"},
          {"start_factor", rate},
          {"gamma", gamma},
          {"every", every}};
}

Json in_turn(const std::vector<Phase>& phases) {
  if (can_be_joined(phases)) return joined(phases);
  Json all = Json::array();
  for (const Phase& phase : phases) {
    const bool is_last = &phase == &phases.back();
    if (phase.steps == 0 && !is_last) continue;
    all.push_back(phase.rates);
    if (!is_last) all.back()["steps"] = static_cast<int64_t>(std::ceil(phase.steps));
  }
  return all.size() == 1 ? all[0] : Json{{"name", "sequence"}, {"phases", all}};
}

Json relative(Json rates) {
  std::optional<double> first;
  for_each_rate(rates, [&](const Json& rate) { first = first.value_or(rate.get<double>()); });
  divide(rates, first.value_or(1));
  return rates;
}

void set_rates(Json& config, Json rates) {
  double peak = 0;
  for_each_rate(rates, [&](const Json& rate) { peak = std::max(peak, rate.get<double>()); });
  divide(rates, peak);
  config["optimizer"]["learning_rate"] = peak;
  config["schedule"] = plainest(rates);
}

}  // namespace hone::dialects
