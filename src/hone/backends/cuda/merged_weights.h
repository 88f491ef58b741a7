#pragma once

#include <map>

#include "hone/backends/cuda/backend.h"
#include "hone/backends/cuda/storage.h"

namespace hone::backends::cuda {

// What Cuda::pack() gives: the values in the products' precision.
struct RoundedWeight final : ops::PackedWeight {
  explicit RoundedWeight(Tensor rounded) : values(std::move(rounded)) {}

  // Those of a weight, whether it has been packed or not.
  static const Tensor& of(const ops::Weight& weight) {
    return weight.packed ? static_cast<const RoundedWeight&>(*weight.packed).values : weight.values;
  }

  Tensor values;
};

// Layers that read the same input are one matrix, with their adapters:
//
//   | W1  B1  0  |    The forward pass multiplies [x, x A^T] by all but the rows of A,
//   | W2  0   B2 |    and the backward pass [dy, dy B] by all but the columns of B.
//   | A1         |    So no activation is read or written again for LoRA's sake.
//   | A2         |    Each B has its adapter's scale.
struct Merged {
  struct Member {
    int64_t first_output, outputs, first_rank, rank;
  };

  explicit Merged(std::span<const ops::Linear> layers);

  Tensor forward(const Tensor& all) const { return all.narrow(0, 0, outputs); }
  Tensor backward(const Tensor& all) const { return all.narrow(1, 0, inputs); }
  Tensor w(const Tensor& all) const { return backward(forward(all)); }
  Tensor a(const Tensor& all) const { return backward(all).narrow(0, outputs, rank); }
  Tensor b(const Tensor& all) const { return forward(all).narrow(1, inputs, rank); }

  std::vector<Member> members;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t rank = 0;  // Of all adapters, filled up with zeros to what tensor cores want.
};

// Makes those matrices. Frozen weights that have the products' precision move into theirs on first
// use, and stay. Any others are rounded or expanded into a new one each time, so no copy is kept.
class MergedWeights {
 public:
  // Stands for one state of some adapters.
  using Stamp = std::shared_ptr<const void>;

  explicit MergedWeights(const Cuda& backend) : backend_(backend) {}

  // [outputs + rank, inputs + rank]. The adapters in it last until the next call for these weights.
  Tensor matrix_of(std::span<const ops::Linear> layers, const Merged& shape, at::ScalarType type,
                   const Stamp& stamp);

 private:
  struct Home {
    StorageMark storage;
    int64_t outputs = 0;
    int64_t rank = 0;
    Stamp stamp;  // Of the adapters that are in it.
  };

  Home* home_of(const Tensor& weights);
  Tensor assemble(std::span<const ops::Linear> layers, const Merged& shape,
                  at::ScalarType type) const;

  const Cuda& backend_;
  std::map<const void*, Home> homes_;  // By storage.
};

}  // namespace hone::backends::cuda
