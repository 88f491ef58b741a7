#pragma once

#include <vector>

#include "hone/parallel/group.h"

namespace hone::parallel {

enum class Direction { kBackward, kForward };

class ShardedWeights;

// A pass through sharded weights needs every shard, but processes have rows of their own: one has
// more micro-batches than another, or longer answers to sample. So they agree on each pass, and
// whoever has no use for it only supplies its shards. No task needs to know.
class PassScheduler {
 public:
  explicit PassScheduler(const Group& shards) : shards_(shards) {}

  // All processes add the same ones in the same order.
  int add(ShardedWeights& weights);
  void remove(int id) { weights_[id] = nullptr; }

  // Returns when it is this pass's turn.
  void take(int id, Direction direction);
  // Returns when no process wants another. The weights may then change.
  void drain();

 private:
  void serve_until(int64_t wish);

  const Group& shards_;
  std::vector<ShardedWeights*> weights_;
};

}  // namespace hone::parallel
