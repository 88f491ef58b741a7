#pragma once

#include <string>
#include <vector>

#include "hone/model/json_keys.h"

namespace hone::model {

// A rotary position embedding.
struct Rope {
  std::string type = "default";
  double theta = 0;
  double factor = 1;
  int64_t trained_positions = 0;  // Before the scaling stretched them.
  bool has_custom_ramp = false;   // YaRN with other than its usual constants.

  std::vector<float> frequencies;       // The angle per position of each pair in a head.
  std::vector<float> long_frequencies;  // LongRoPE's, for a sequence beyond trained_positions.
  double amplitude = 1;                 // Of the sines and cosines.

  std::vector<float> unscaled_frequencies() const;
  const std::vector<float>& frequencies_for(int64_t length) const {
    return length > trained_positions && !long_frequencies.empty() ? long_frequencies : frequencies;
  }
};

// What a family brings to its `rope` keys.
struct RopeDefaults {
  int64_t head_size = 0;
  int64_t max_positions = 0;
  double theta = 10000;
  bool is_phi = false;  // May turn a part of each head, and has older names for LongRoPE.
  bool is_own = false;  // hone's own family: may turn a part of each head, or neighbours.
};

// From `rope_parameters` as transformers 5 writes it, or `rope_theta` and `rope_scaling` as
// transformers 4 does.
Rope read_rope(JsonKeys& keys, const RopeDefaults& defaults);
// From one map of parameters, in a config that has several.
Rope read_rope(JsonKeys& keys, JsonKeys parameters, const RopeDefaults& defaults);

}  // namespace hone::model
