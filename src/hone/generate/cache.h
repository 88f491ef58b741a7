#pragma once

#include <array>
#include <vector>

#include "hone/ops/tensor.h"

namespace hone::generate {

// The keys and values of one sequence's tokens so far.
class KeyValueCache {
 public:
  explicit KeyValueCache(int64_t layers) : layers_(layers) {}

  // Has the form of model::Remember.
  Tensors append(int64_t layer, const Tensor& keys, const Tensor& values);

 private:
  struct Layer {
    std::array<Tensor, 2> stores;
    int64_t length = 0;
  };

  std::vector<Layer> layers_;
};

}  // namespace hone::generate
