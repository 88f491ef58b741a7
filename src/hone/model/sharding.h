#pragma once

#include "hone/model/decoder.h"
#include "hone/model/expert_exchange.h"
#include "hone/parallel/placement.h"
#include "hone/parallel/sharded_weights.h"

namespace hone::model {

// An InputError, with the shapes that would work, unless the mesh divides the model. `what` names
// it.
void check_mesh(const Architecture& architecture, const parallel::Shape& shape,
                std::string_view what = "the model");
// The same for the model that is trained, which must also have experts if the mesh has ep.
void check_mesh_of_run(const Architecture& architecture, const parallel::Shape& shape);

// Leaves the decoder with this process's pieces of its tensors, on the back end's device. It takes
// one matrix at a time, so a deferred decoder is never whole. What is trained must be marked
// before. If the back end can use them so, fsdp gathers trained weights in `precision`.
void shard(Decoder& decoder, const parallel::Mesh& mesh, const ops::Backend& backend,
           ops::Precision precision = ops::Precision::kFloat32);

// Where a decoder's tensors are, when they are not simply all in this process's memory.
class Sharding {
 public:
  Sharding(const parallel::Mesh& mesh, const ops::Backend& backend)
      : mesh_(mesh), backend_(backend) {}

  const parallel::Mesh& mesh() const { return mesh_; }
  const ops::Backend& backend() const { return backend_; }
  bool gathers_layers() const { return sharded_.has_value(); }
  // Whether other processes take part in its passes with tensors of their own copy.
  bool shares_passes() const { return passes_.has_value(); }
  // Null for a quantised weight.
  const parallel::Placement* placement_of(const std::string& parameter) const;

  // Makes each piece's gradient that of all processes' rows. They call it together, after a
  // barrier.
  void sum_gradients() const;

  // Lets the back end stack or join tensors that go with the trained parameters, as it has those.
  // `of` gives an undefined tensor for a parameter without one.
  void stack_alike(const std::function<Tensor(const std::string& parameter)>& of) const;

  // The rest is for the decoder.
  static void apply(Decoder& decoder, const std::shared_ptr<Sharding>& sharding,
                    at::ScalarType factor_type);
  // All processes call it for the same decoders, in the same order.
  void share_passes(const Decoder& decoder);
  Tensor piece_of(const Parameter& parameter) const;
  LazyTensor whole(const Parameter& parameter) const;
  ExpertExchange* expert_exchange() const { return exchange_ ? &*exchange_ : nullptr; }
  void before_layer(int64_t index) const;
  Tensor after_layer(int64_t index, const Tensor& output) const;

 private:
  struct Item;
  class ShardPlan;

  struct Held {
    Tensor piece;
    parallel::Placement placement;
  };

  // Gives the piece.
  Tensor keep(const Item& item, const parallel::ShardedWeights::Place* place);
  void join_alike(const std::function<Tensor(const std::string& parameter)>& of) const;
  void stack_layers(std::span<const std::vector<Item>> layers, std::span<const Tensors> pieces);

  const parallel::Mesh& mesh_;
  const ops::Backend& backend_;
  mutable std::optional<parallel::ShardedWeights> sharded_;
  mutable std::optional<ExpertExchange> exchange_;
  mutable std::optional<parallel::Passes> passes_;
  std::map<std::string, Held> held_;
  std::vector<std::vector<std::string>> trained_stacks_;
  std::vector<std::string> trained_;  // In the order of the layers.
};

// Whether the layers' tensors hold their values between passes, so that they can be packed.
inline bool keeps_weights(const Decoder& decoder) {
  return !decoder.sharding || !decoder.sharding->gathers_layers();
}

// Whether so many tp ranks can share each layer.
bool divides(const Architecture& architecture, int tp);

// With the sizes that each of them has of the layers.
Architecture part_of_rank(Architecture architecture, int tp);

}  // namespace hone::model
