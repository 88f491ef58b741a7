#pragma once

#include <optional>

#include "hone/model/architecture.h"

namespace hone::model {

// For the family `hone`: the closest one of transformers that can compute the same. It may differ
// in scales, in the order and fusion of weights, and by biases that are 0.
std::optional<Architecture> find_equivalent(const Architecture& own);

}  // namespace hone::model
