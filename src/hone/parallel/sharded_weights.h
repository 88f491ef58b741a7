#pragma once

#include <array>

#include "hone/parallel/pass_scheduler.h"

namespace hone::parallel {

// Tensors of which each process keeps a shard, and which are whole only while a layer computes.
//
// A layer's tensors lie end to end, and that run is cut evenly. Even layers are gathered into one
// buffer and odd ones into another, so one arrives while the other computes, and nothing is
// allocated or copied apart. Tables have a third, since both ends of a pass use them.
class ShardedWeights final : public PassHooks {
 public:
  struct Entry {
    std::vector<int64_t> shape;
    at::ScalarType type = at::kFloat;
    bool is_trained = false;
    // If so, in which it may be gathered. A unit's are rounded only if all of them may be.
    at::ScalarType rounded = at::kFloat;
  };
  using Entries = std::vector<Entry>;

  struct Place {
    Tensor gathered;               // To compute with. It holds other values while other layers do.
    Tensor shard;                  // A run of its flat values, which may be empty.
    std::vector<int64_t> borders;  // Of every process's run.
  };

  // The last of `units` is the tables, and the others are the layers.
  ShardedWeights(const Group& shards, at::Device device, const std::vector<Entries>& units);

  // Both tensors of a trained one have a gradient.
  const Place& place(size_t unit, size_t entry) const { return units_[unit].places[entry]; }

  void begin_pass() override { await(layers()); }
  void enter(int64_t layer, Direction direction) override;
  void leave(int64_t layer, Direction direction) override;
  void end_pass() override;
  void forget() override;

  // Layers' gradients reach the shards in each backward pass, and the tables' here.
  void reduce_table_gradients();

 private:
  enum Kind { kFrozen, kTrained, kGradients, kKinds };

  struct Unit {
    std::array<Tensor, kKinds> shards;    // Of bytes.
    at::ScalarType rounded = at::kFloat;  // Of the trained ones, once they are gathered.
    std::vector<Place> places;

    // By which so many bytes of a shard shrink when they are gathered.
    int64_t shrinkage(int kind) const {
      return kind == kTrained ? 4 / static_cast<int64_t>(c10::elementSize(rounded)) : 1;
    }
  };

  struct Buffer {
    std::array<Tensor, kKinds> bytes;
    int64_t unit = -1;  // Whose weights are there, or on their way.
    std::vector<Wait> arriving;
    Wait leaving;  // Of gradients.
  };

  int64_t layers() const { return std::ssize(units_) - 1; }
  Buffer& buffer_of(int64_t unit) { return buffers_[unit == layers() ? 2 : unit % 2]; }
  Tensor parts_of(int64_t unit, Kind kind);
  void lay_out(int64_t unit, const Entries& entries);

  void request(int64_t unit);
  void await(int64_t unit);
  void send_gradients(int64_t unit);

  const Group& shards_;
  std::vector<Unit> units_;
  std::array<Buffer, 3> buffers_;
};

}  // namespace hone::parallel
