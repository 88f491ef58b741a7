#pragma once

#include <variant>

#include "hone/model/blocks/attention.h"
#include "hone/model/blocks/experts.h"
#include "hone/model/blocks/mlp.h"

namespace hone::model {

// A mixer and a feed-forward block, each of which adds to the residual stream.
class Layer {
 public:
  Layer(const Builder& make, const std::string& prefix)
      : mixer_(make, prefix),
        feed_forward_(make.architecture().experts > 0 ? FeedForward(Experts(make, prefix))
                                                      : FeedForward(Mlp(make, prefix))) {}

  // In the order of the forward pass.
  Modules modules(const Architecture& architecture, const std::string& prefix) {
    Modules all;
    mixer_.list(architecture, prefix, all);
    std::visit([&](auto& block) { block.list(architecture, prefix, all); }, feed_forward_);
    return all;
  }

  // [tokens, hidden] to the same.
  Tensor forward(const LayerPass& pass, const Tensor& x) const {
    const Tensor mixed = mixer_.forward(pass, x);
    return std::visit([&](const auto& block) { return block.forward(pass, mixed); }, feed_forward_);
  }

  static int64_t kept_values(const Architecture& architecture, Keeping keeping) {
    const auto of_feed_forward = architecture.experts > 0 ? Experts::kept_values : Mlp::kept_values;
    return Attention::kept_values(architecture, keeping) + of_feed_forward(architecture, keeping);
  }

 private:
  using FeedForward = std::variant<Mlp, Experts>;

  Attention mixer_;
  FeedForward feed_forward_;
};

}  // namespace hone::model
