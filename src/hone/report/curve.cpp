#include "hone/report/curve.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

namespace hone::report {
namespace {

// More digits would triple the page and change no pixel.
double with_six_digits(double value) {
  const std::string digits = fmt::format("{:.6g}", value);
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

}  // namespace

void Curve::Point::join(const Point& later) {
  last_step = later.last_step;
  count += later.count;
  const double share = static_cast<double>(later.count) / count;
  mean = mean * (1 - share) + later.mean * share;  // A sum could overflow.
  low = std::min(low, later.low);
  high = std::max(high, later.high);
}

void Curve::add(int64_t step, double value) {
  last_ = value;
  const Point point{step, step, 1, value, value, value};
  if (!points_.empty() && points_.back().count < values_per_point_) {
    points_.back().join(point);
    return;
  }
  if (points_.size() == kMostPoints) {
    for (size_t i = 0; i < kMostPoints / 2; ++i) {
      points_[i] = points_[2 * i];
      points_[i].join(points_[2 * i + 1]);
    }
    points_.resize(kMostPoints / 2);
    values_per_point_ *= 2;
  }
  points_.push_back(point);
}

void Curve::add_not_finite(int64_t step) {
  if (not_finite_++ == 0) first_not_finite_ = step;
}

Json Curve::to_json() const {
  const auto column = [&](auto Point::* member) {
    Json values = Json::array();
    for (const Point& point : points_) {
      if constexpr (std::is_same_v<decltype(member), double Point::*>) {
        values.push_back(with_six_digits(point.*member));
      } else {
        values.push_back(point.*member);
      }
    }
    return values;
  };
  Json curve = {{"step", column(&Point::last_step)}, {"value", column(&Point::mean)}};
  if (values_per_point_ > 1) {
    curve["from"] = column(&Point::first_step);
    curve["low"] = column(&Point::low);
    curve["high"] = column(&Point::high);
  }
  if (!points_.empty()) curve["last"] = with_six_digits(last_);
  if (not_finite_ > 0) curve["not_finite"] = {{"count", not_finite_}, {"first", first_not_finite_}};
  return curve;
}

}  // namespace hone::report
