#pragma once

#include <string>
#include <vector>

#include "hone/model/json_keys.h"

namespace hone::model {

// A rotary position embedding.
struct Rope {
  std::string type = "default";
  int64_t head_size = 0;
  double theta = 0;
  double factor = 1;
  int64_t trained_positions = 0;  // Before the scaling stretched them.
  bool has_custom_ramp = false;   // YaRN with other than its usual constants.

  std::vector<float> frequencies;       // The angle per position of each pair in a head.
  std::vector<float> long_frequencies;  // LongRoPE's, for a sequence beyond trained_positions.
  double amplitude = 1;                 // Of the sines and cosines.
  double sharpening = 1;                // By mscale_all_dim, for DeepSeek's scores.
  double query_growth = 0;  // Queries grow by this times log(1 + position // trained_positions).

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
  double turned = 0;    // The share of each head. With 0, the family can only turn all of it.
  bool is_phi = false;  // Has older names for LongRoPE.
  bool is_own = false;  // hone's own family, which may turn neighbours.
  bool grows_queries = false;
};

// From `rope_parameters` as transformers 5 writes it, or `rope_theta` and `rope_scaling` as
// transformers 4 does.
Rope read_rope(JsonKeys& keys, const RopeDefaults& defaults);
// From one map of parameters, in a config that has several.
Rope read_rope(JsonKeys& keys, JsonKeys parameters, const RopeDefaults& defaults);

}  // namespace hone::model
