#pragma once

#include <cstdint>
#include <vector>

#include "hone/base/random.h"
#include "hone/data/dataset.h"

namespace hone::data {

// Which examples each step trains on: a function of seed and step, so there is no state to save.
class Sampler {
 public:
  Sampler(Dataset dataset, int64_t batch_size, bool shuffle, uint64_t seed, bool drop_last = false);

  // An epoch holds every example once; its last step takes what is left, unless that is dropped.
  // A lone step never is.
  int64_t steps_per_epoch() const;

  // Steps count from 1 and run on through any number of epochs.
  std::vector<Example> examples(int64_t step) const;

 private:
  Dataset dataset_;
  int64_t batch_size_;
  bool shuffle_;
  Random random_;
  bool drop_last_;
};

}  // namespace hone::data
