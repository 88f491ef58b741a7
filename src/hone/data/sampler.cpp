#include "hone/data/sampler.h"

#include <algorithm>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/permutation.h"

namespace hone::data {

Sampler::Sampler(Dataset dataset, int64_t batch_size, bool shuffle, uint64_t seed, bool drop_last)
    : dataset_(std::move(dataset)),
      batch_size_(batch_size),
      shuffle_(shuffle),
      random_(Random(seed).fork("shuffle")),
      drop_last_(drop_last) {
  require(dataset_.size() > 0 && batch_size > 0, "cannot draw batches of {} from {} rows",
          batch_size, dataset_.size());
}

int64_t Sampler::steps_per_epoch() const {
  if (drop_last_) return std::max<int64_t>(dataset_.size() / batch_size_, 1);
  return (dataset_.size() - 1) / batch_size_ + 1;
}

std::vector<Example> Sampler::examples(int64_t step) const {
  require(step >= 1, "steps count from 1, but this is {}", step);
  const int64_t epoch = (step - 1) / steps_per_epoch();
  const int64_t first = (step - 1) % steps_per_epoch() * batch_size_;
  const Permutation order(dataset_.size(), random_.fork(epoch));
  std::vector<Example> chosen(std::min(batch_size_, dataset_.size() - first));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    chosen[i] = dataset_.example(shuffle_ ? order(first + i) : first + i);
  }
  return chosen;
}

}  // namespace hone::data
