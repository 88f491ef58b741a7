#pragma once

#include "hone/parallel/mesh.h"

namespace hone::parallel {

// How tp ranks divide a tensor: along one dimension, on which one or more runs lie end to end, such
// as queries, keys and values. Each peer has an even part of each run.
struct Cut {
  int64_t dim = 0;
  std::vector<int64_t> runs;  // None: every peer has the whole tensor.

  // Where a peer's part of a run of this size starts.
  static int64_t start(int64_t size, int peer, int peers) { return size * peer / peers; }

  Tensors views(const Tensor& whole, int peer, int peers) const;
  Tensor part(const Tensor& whole, int peer, int peers) const;
};

// Which of a tensor's values a process keeps. An expert's belongs to one ep rank. Then tp ranks cut
// it, and then shards each keep a run of the part's flat values.
struct Placement {
  const Mesh* mesh;
  std::vector<int64_t> shape;  // Of the whole.
  Cut cut;
  std::vector<int64_t> borders;  // Of the shards' runs. None: every shard has the whole part.
  // Each peer uses the whole tensor on its own heads or columns, so their gradients add up.
  bool has_partial_gradient = false;
  std::optional<int> ep_rank;  // The only one that has it. The others' pieces are empty.

  bool is_divided() const { return !cut.runs.empty() || !borders.empty() || ep_rank; }
  bool is_elsewhere() const { return ep_rank && *ep_rank != mesh->ep().rank(); }
  // True on one of the processes that keep the same values, or on every controller.
  bool is_first_copy() const;

  // This process's values. It may be a view.
  Tensor piece(const Tensor& whole) const;
  // From everyone's piece of this or of a tensor like it. All processes call it together. It may
  // be a view of a piece that is whole.
  Tensor whole(const Tensor& piece) const;
  // The same for one rank alone; the others get nothing, and need no room for it.
  Tensor whole_at(int rank, const Tensor& piece) const;
};

}  // namespace hone::parallel
