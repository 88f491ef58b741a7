#pragma once

#include "hone/ops/autograd.h"

namespace hone::model {

// Values that later layers read beside the residual stream. They get them as leaves, so a layer
// that is recomputed ends its own backward pass there, and the sender collects the gradients.
class Shortcut {
 public:
  const Tensors& values() const { return leaves_; }

  void set(const Tensors& values, bool is_differentiated) {
    leaves_.clear();
    for (const Tensor& value : values)
      leaves_.push_back(value.detach().requires_grad_(is_differentiated));
  }

  // `stream` again. Everything that reads the values must come after it, and depend on it.
  Tensor join(const Tensor& stream, Tensors values) const {
    values.push_back(stream);
    return ops::with_backward({stream}, values, {}, [leaves = leaves_](const Tensors& grads) {
      Tensors all;
      for (const Tensor& leaf : leaves) all.push_back(std::exchange(leaf.mutable_grad(), {}));
      all.push_back(grads[0]);
      return all;
    })[0];
  }

 private:
  Tensors leaves_;
};

}  // namespace hone::model
