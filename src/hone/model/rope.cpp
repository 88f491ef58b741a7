#include "hone/model/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hone::model {
namespace {

double positive(JsonKeys& keys, const std::string& key, double fallback = 0) {
  const double value = keys.number(key, fallback);
  if (value == 0) keys.refuse(key, "give a number above 0");
  return value;
}

// Long waves are slowed by the factor, short ones stay, and those between are blended.
void scale_as_llama3(JsonKeys& rope, int64_t max_positions, std::vector<float>& frequencies) {
  const double factor = positive(rope, "factor");
  const double low = positive(rope, "low_freq_factor");
  const double high = positive(rope, "high_freq_factor");
  const int64_t trained_length = rope.size("original_max_position_embeddings", max_positions);
  if (high < low) rope.refuse("high_freq_factor", "give a number above low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = trained_length * double{frequency} / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

}  // namespace

std::vector<float> read_rope(JsonKeys& keys, int64_t head_size, int64_t max_positions) {
  if (head_size % 2 != 0) {
    keys.refuse("head_dim", fmt::format("is {}, but RoPE turns pairs; make it even", head_size));
  }
  if (keys.flag("rope_interleaved", false)) {
    keys.refuse("rope_interleaved", "is not supported; convert the model to transformers' layout");
  }
  keys.skip({"rope_parameters"});
  JsonKeys rope =
      keys.section(keys.value("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  if (rope.number("partial_rotary_factor", keys.number("partial_rotary_factor", 1)) != 1) {
    keys.refuse("partial_rotary_factor", "only 1 is supported");
  }
  const auto theta =
      static_cast<float>(positive(rope, "rope_theta", keys.number("rope_theta", 10000)));
  std::vector<float> frequencies(head_size / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(2 * i) / head_size);
  }

  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "linear") {
    const auto factor = static_cast<float>(positive(rope, "factor"));
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type == "llama3") {
    scale_as_llama3(rope, max_positions, frequencies);
  } else if (type != "default") {
    rope.refuse("rope_type",
                fmt::format("`{}` is not supported; only default, linear and llama3 are", type));
  }
  rope.refuse_unread();
  return frequencies;
}

}  // namespace hone::model
