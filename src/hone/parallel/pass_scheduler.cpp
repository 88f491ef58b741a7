#include "hone/parallel/pass_scheduler.h"

#include <ATen/ops/full.h>

#include "hone/parallel/sharded_weights.h"

namespace hone::parallel {

int PassScheduler::add(ShardedWeights& weights) {
  weights_.push_back(&weights);
  return static_cast<int>(weights_.size()) - 1;
}

void PassScheduler::take(int id, Direction direction) {
  serve_until(2 * id + static_cast<int>(direction));
}

void PassScheduler::drain() {
  if (shards_.size() == 1) return;
  serve_until(-1);
  for (ShardedWeights* weights : weights_) {
    if (weights != nullptr) weights->forget();
  }
}

// The highest wish wins. That puts forward passes first, so that backward ones stay together.
void PassScheduler::serve_until(int64_t wish) {
  while (true) {
    for (ShardedWeights* weights : weights_) {
      if (weights != nullptr) weights->finish_pass();
    }
    const auto chosen = shards_.all_gather(at::full({1}, wish, at::kLong)).max().item<int64_t>();
    if (chosen == wish) return;
    weights_.at(chosen / 2)->begin_pass(static_cast<Direction>(chosen % 2));
  }
}

}  // namespace hone::parallel
