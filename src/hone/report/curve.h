#pragma once

#include <cstdint>
#include <vector>

#include "hone/base/json.h"

namespace hone::report {

// One metric over any number of steps, in bounded memory. Neighbours are joined into points that
// keep their mean and their extremes, so that no spike is lost.
class Curve {
 public:
  static constexpr size_t kMostPoints = 2000;

  // Steps must not fall.
  void add(int64_t step, double value);
  void add_not_finite(int64_t step);

  Json to_json() const;

 private:
  struct Point {
    int64_t first_step = 0;
    int64_t last_step = 0;
    int64_t count = 0;
    double mean = 0;
    double low = 0;
    double high = 0;

    void join(const Point& later);
  };

  std::vector<Point> points_;
  int64_t values_per_point_ = 1;
  double last_ = 0;
  int64_t not_finite_ = 0;
  int64_t first_not_finite_ = 0;
};

}  // namespace hone::report
