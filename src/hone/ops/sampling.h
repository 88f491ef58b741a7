#pragma once

// Backend::sample() draws a token from each row of logits. Its `settings` are [rows, 6] of floats,
// and `sorts` says whether any row does. It gives [rows, 3]: the token, its log-probability and the
// row's entropy, both before any cut.
namespace hone::ops {

struct SampleSettings {
  float sharpness;  // 1 over the temperature.
  // The first token is taken at which the running sum passes this share of what the cuts leave. If
  // there is none, the likeliest is.
  float share;
  float top_k, top_p;  // Infinite if they cut nothing.
  float min_p;
  float sorts;  // 1 if the sum runs from the likeliest token down, as top_k and top_p need, or 0.
};

}  // namespace hone::ops
