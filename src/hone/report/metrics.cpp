#include "hone/report/metrics.h"

#include <nlohmann/json.hpp>

#include <map>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/report/curve.h"
#include "hone/report/step_log.h"

namespace hone::report {
namespace {

constexpr size_t kMostMetrics = 1000;
constexpr const char* kSpeed = "tokens_per_second";

class MetricsSummary {
 public:
  void add(int64_t step, const Json& row) {
    if (row.size() > kMostMetrics + 1) refuse_count();
    last_step_ = step;
    for (const auto& [name, value] : row.get_ref<const Json::object_t&>()) {
      if (name == "step") continue;
      if (value.is_number()) {
        curve(name).add(step, value.get<double>());
      } else if (value.is_null()) {
        curve(name).add_not_finite(step);
      } else if (not_numbers_.size() < kMostMetrics) {
        not_numbers_.insert(name);
      }
    }
    const double tokens = number_in(row, "tokens");
    const double seconds = number_in(row, "seconds");
    tokens_ += tokens;
    seconds_ += seconds;
    if (tokens > 0 && seconds > 0 && !row.contains(kSpeed))
      curve(kSpeed).add(step, tokens / seconds);
  }

  const std::set<std::string>& not_numbers() const { return not_numbers_; }

  Json to_json() const {
    Json curves = Json::array();
    for (const auto& [name, values] : curves_) curves.emplace_back(values.to_json())["name"] = name;
    return {{"steps", last_step_},
            {"tokens", tokens_},
            {"seconds", seconds_},
            {"curves", std::move(curves)}};
  }

 private:
  static double number_in(const Json& row, const char* name) {
    const auto value = row.find(name);
    return value != row.end() && value->is_number() ? value->get<double>() : 0;
  }

  [[noreturn]] static void refuse_count() {
    throw InputError("more than {} metrics, which no page can show; log fewer", kMostMetrics);
  }

  Curve& curve(const std::string& name) {
    Curve& found = curves_[name];
    if (curves_.size() > kMostMetrics) refuse_count();
    return found;
  }

  std::map<std::string, Curve> curves_;
  std::set<std::string> not_numbers_;
  int64_t last_step_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace

Json summarize_metrics(const fs::path& file) {
  MetricsSummary summary;
  read_step_log(file, [&](int64_t step, const Json& row) { summary.add(step, row); });
  for (const std::string& name : summary.not_numbers())
    log::warn("{}: `{:.60}` has values that are not numbers, which are not drawn", file.string(),
              name);
  return summary.to_json();
}

}  // namespace hone::report
