#pragma once

#include <algorithm>

#include "hone/ops/linear.h"

namespace hone::ops {

// Whether grouped_linear() on these is only products with stacks of their matrices: they are alike,
// and have neither biases nor dropout.
inline bool can_be_stacked(const Context& context, std::span<const Linear> layers) {
  const auto rank_and_scale = [](const Linear& layer) {
    return layer.adapter ? std::pair(layer.adapter->a.size(0), layer.adapter->scale)
                         : std::pair(int64_t{0}, 0.0);
  };
  return std::ranges::all_of(layers, [&](const Linear& layer) {
    return rank_and_scale(layer) == rank_and_scale(layers[0]) && !layer.bias.defined() &&
           !layer.weight.transposed && !(layer.adapter && context.drops(layer.adapter->dropout));
  });
}

}  // namespace hone::ops
