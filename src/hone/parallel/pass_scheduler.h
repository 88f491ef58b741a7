#pragma once

#include <optional>
#include <vector>

#include "hone/parallel/group.h"

namespace hone::parallel {

enum class Direction { kBackward, kForward };

// What a process owes the others in each pass through a model, also in one that is not its own.
class PassHooks {
 public:
  PassHooks() = default;
  PassHooks(const PassHooks&) = delete;
  PassHooks& operator=(const PassHooks&) = delete;
  virtual ~PassHooks() = default;

  virtual void begin_pass() {}
  virtual void enter(int64_t layer, Direction direction) = 0;
  virtual void leave(int64_t layer, Direction direction) = 0;
  virtual void end_pass() {}
  // The weights may change now.
  virtual void forget() {}
};

class PassScheduler;

// The passes through one model. Each calls the hooks for every layer, and leaves a layer through
// them in reverse order.
class Passes {
 public:
  Passes(PassScheduler& scheduler, int64_t layers, std::vector<PassHooks*> hooks);
  Passes(const Passes&) = delete;
  Passes& operator=(const Passes&) = delete;
  ~Passes();

  // This process's own pass calls it for each layer in turn. A backward one may leave out the last.
  void enter(int64_t layer, Direction direction);

 private:
  friend class PassScheduler;

  // The same function gives a layer's place in the pass.
  int64_t layer_at(int64_t place, Direction direction) const;
  void begin(Direction direction);
  void advance();
  void leave_layer();
  void finish();

  PassScheduler& scheduler_;
  int64_t layers_;
  std::vector<PassHooks*> hooks_;
  int64_t id_;
  std::optional<Direction> direction_;  // Of the pass under way.
  int64_t visited_ = 0;                 // Its layers so far.
};

// A pass through sharded weights or experts needs every shard, but processes have rows of their
// own: one has more micro-batches than another, or longer answers to sample. So they agree on each
// pass, and whoever has no use for it only supplies its shards. No task needs to know.
class PassScheduler {
 public:
  explicit PassScheduler(const Group& shards) : shards_(shards) {}

  // Returns when no process wants another pass. The weights may then change.
  void drain();

 private:
  friend class Passes;

  void serve_until(int64_t wish);

  const Group& shards_;
  std::vector<Passes*> models_;  // All processes make the same ones in the same order.
};

}  // namespace hone::parallel
