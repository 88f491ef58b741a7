#pragma once

#include <vector>

#include "hone/model/json_keys.h"

namespace hone::model {

// The angle per position of each pair in a head, from `rope_parameters` as transformers 5 writes
// it, or `rope_theta` and `rope_scaling` as transformers 4 does.
std::vector<float> read_rope(JsonKeys& keys, int64_t head_size, int64_t max_positions);

}  // namespace hone::model
