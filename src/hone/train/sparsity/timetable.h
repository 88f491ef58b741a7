#pragma once

#include <cstdint>

#include "hone/config/sparsity.h"

namespace hone::train {

// When one entry of `sparsity:` updates its masks, and by how much. Step 0 makes the first mask.
class Timetable {
 public:
  // `run_steps` decides a `stop` of auto.
  Timetable(config::Sparsity config, int64_t run_steps);

  const config::Sparsity& config() const { return config_; }
  int64_t stop() const { return stop_; }

  // The latest step up to `step` that has an update, or 0.
  int64_t latest_update(int64_t step) const;

  double level(int64_t step) const;
  double drop_fraction(int64_t step) const;

 private:
  double height(int64_t step) const;

  config::Sparsity config_;
  int64_t stop_;
};

}  // namespace hone::train
