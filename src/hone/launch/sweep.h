#pragma once

#include <span>

#include "hone/config/node.h"

namespace hone::launch {

struct SweepPoint {
  config::Node layer{.form = config::Node::Form::kMap};
  std::string label;  // learning_rate-1e-4_rank-8, for a folder's name.
};

// The grid of axes that are each "key=a,b,c", the last varying fastest. No axes give one point.
std::vector<SweepPoint> sweep_points(std::span<const std::string> axes);

}  // namespace hone::launch
