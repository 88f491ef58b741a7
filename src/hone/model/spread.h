#pragma once

#include "hone/model/decoder.h"
#include "hone/parallel/placement.h"
#include "hone/parallel/sharded_weights.h"

namespace hone::model {

// An InputError, with the shapes that would work, unless the mesh divides the model. `what` names
// it.
void check_mesh(const Architecture& architecture, const parallel::Shape& shape,
                std::string_view what = "the model");

// Leaves the decoder with this process's pieces of its tensors, on `device`. It takes one matrix at
// a time, so a deferred decoder is never whole. What is trained must be marked before.
void spread_over(Decoder& decoder, const parallel::Mesh& mesh, at::Device device);

// Where a decoder's tensors are, when they are not simply all in this process's memory.
class Spread {
 public:
  Spread(const parallel::Mesh& mesh, at::Device device) : mesh_(mesh), device_(device) {}

  const parallel::Mesh& mesh() const { return mesh_; }
  bool is_sharded() const { return sharded_.has_value(); }
  // Null for a quantised weight.
  const parallel::Placement* placement_of(const std::string& parameter) const;

  // Makes each piece's gradient that of all processes' rows. They call it together, after a
  // meeting.
  void sum_gradients() const;

  // The rest is for the decoder.
  static void apply(Decoder& decoder, const std::shared_ptr<Spread>& spread);
  Tensor piece_of(const Parameter& parameter) const;
  LazyTensor whole(const Parameter& parameter) const;
  void before_layer(int64_t index) const;
  Tensor after_layer(int64_t index, const Tensor& output) const;

 private:
  struct Item;
  class Survey;

  struct Held {
    Tensor piece;
    parallel::Placement placement;
  };

  void keep(const Item& item, const parallel::ShardedWeights::Place* place);

  const parallel::Mesh& mesh_;
  at::Device device_;
  mutable std::optional<parallel::ShardedWeights> sharded_;
  std::map<std::string, Held> held_;
};

// Whether so many tp peers can share each layer.
bool divides(const Architecture& architecture, int tp);

}  // namespace hone::model
