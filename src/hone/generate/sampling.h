#pragma once

#include <cstdint>
#include <span>

namespace hone::generate {

// Applied in the order of the fields, as in transformers.
struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  int64_t top_k = 0;       // 0 keeps all.
  double top_p = 1;
  uint64_t seed = 0;
  double min_p = 0;  // Drops the tokens with less than this share of the likeliest one's chance.
};

struct Choice {
  int32_t token = 0;
  float log_probability = 0;  // At the temperature (1 if that is 0), before any token is dropped.
  float entropy = 0;          // Of that same distribution.
};

// What the logits are multiplied by.
float sharpness_of(const Sampling& sampling);
// The share of the tokens' total weight at which token number `index` is drawn.
double share_for(const Sampling& sampling, int64_t index);

// Token number `index` of a sample: a function of the arguments alone.
Choice choose(std::span<const float> logits, const Sampling& sampling, int64_t index);

}  // namespace hone::generate
