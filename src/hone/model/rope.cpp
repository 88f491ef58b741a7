#include "hone/model/rope.h"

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
void scale_as_llama3(JsonKeys& keys, Rope& rope) {
  rope.factor = positive(keys, "factor");
  const double low = positive(keys, "low_freq_factor");
  const double high = positive(keys, "high_freq_factor");
  if (high < low) keys.refuse("high_freq_factor", "give a number above low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = rope.trained_positions * double{frequency} / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / rope.factor));
  }
}

// The same idea, blended by the pair's index and with sharper attention (Peng et al., 2023).
void scale_as_yarn(JsonKeys& keys, double stretch, Rope& rope) {
  rope.factor = positive(keys, "factor", stretch);
  const auto sharpening = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(rope.factor, 1.0));
  };
  const double over = keys.number("mscale", 0);
  const double under = keys.number("mscale_all_dim", 0);
  rope.sharpening = sharpening(under);
  rope.amplitude =
      keys.number("attention_factor",
                  over > 0 && under > 0 ? sharpening(over) / sharpening(under) : sharpening(1));
  const double fast = positive(keys, "beta_fast", 32);
  const double slow = positive(keys, "beta_slow", 1);
  const bool truncates = keys.flag("truncate", true);
  keys.skip({"finetuned", "attn_factor", "max_position_embeddings"});  // As transformers does.
  rope.has_custom_ramp = fast != 32 || slow != 1 || !truncates || rope.amplitude != sharpening(1);

  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_with = [&](double scheduler) {
    return pairs * std::log(rope.trained_positions / (2 * std::numbers::pi * scheduler)) /
           std::log(rope.theta);
  };
  const double first = std::max(truncates ? std::floor(pair_with(fast)) : pair_with(fast), 0.0);
  const double last =
      std::min(truncates ? std::ceil(pair_with(slow)) : pair_with(slow), 2 * pairs - 1);
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double slowed = std::clamp((i - first) / (last == first ? 0.001 : last - first), 0., 1.);
    rope.frequencies[i] *= static_cast<float>(1 - slowed + slowed / rope.factor);
  }
}

// Each pair has its own factor, from one of two lists.
void scale_as_longrope(JsonKeys& keys, double stretch, Rope& rope) {
  rope.factor = positive(keys, "factor", stretch);
  const double growth = std::log(std::max(rope.factor, 1.0)) / std::log(rope.trained_positions);
  rope.amplitude = keys.number("attention_factor", std::sqrt(1 + growth));
  const auto divided_by = [&](const std::string& key) {
    std::vector<float> frequencies = rope.frequencies;
    const std::vector<double> factors = keys.numbers(key, std::ssize(frequencies));
    if (std::ranges::min(factors) <= 0) keys.refuse(key, "give numbers above 0");
    for (size_t i = 0; i < factors.size(); ++i) frequencies[i] /= static_cast<float>(factors[i]);
    return frequencies;
  };
  rope.long_frequencies = divided_by("long_factor");
  rope.frequencies = divided_by("short_factor");
}

// The frequencies of a whole head, of which only the fastest turn.
void scale_in_proportion(JsonKeys& keys, Rope& rope) {
  const double share = keys.number("partial_rotary_factor", 1);
  rope.factor = positive(keys, "factor", 1);
  const auto turned = static_cast<size_t>(std::min(share, 1.0) * rope.frequencies.size());
  for (size_t i = 0; i < rope.frequencies.size(); ++i)
    rope.frequencies[i] = i < turned ? rope.frequencies[i] / static_cast<float>(rope.factor) : 0;
}

int64_t count_pairs(JsonKeys& keys, JsonKeys& parameters, const RopeDefaults& defaults) {
  const std::string key = "partial_rotary_factor";
  const bool may_turn_part = defaults.turned > 0;
  const double share =
      parameters.number(key, keys.number(key, may_turn_part ? defaults.turned : 1));
  if (share > 1 || (share < 1 && !may_turn_part)) {
    keys.refuse(key, may_turn_part ? "use at most 1" : "only 1 is supported in this model_type");
  }
  const auto turned =
      static_cast<int64_t>(defaults.head_size * share + (defaults.is_own ? 1e-6 : 0));
  if (turned % 2 != 0 || turned == 0) {
    keys.refuse(share < 1 ? key : "head_dim",
                fmt::format("gives {} values, but RoPE turns pairs; make that even", turned));
  }
  return turned / 2;
}

}  // namespace

std::vector<float> Rope::unscaled_frequencies() const {
  std::vector<float> plain(frequencies.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    plain[i] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / plain.size());
  }
  return plain;
}

Rope read_rope(JsonKeys& keys, const RopeDefaults& defaults) {
  keys.skip({"rope_parameters"});
  RopeDefaults stated = defaults;
  stated.theta = keys.number("rope_theta", defaults.theta);
  return read_rope(
      keys, keys.section(keys.value("rope_scaling").empty() ? "rope_parameters" : "rope_scaling"),
      stated);
}

Rope read_rope(JsonKeys& keys, JsonKeys parameters, const RopeDefaults& defaults) {
  if (keys.flag("rope_interleaved", false) && !defaults.is_own) {
    keys.refuse("rope_interleaved", "is not supported; convert the model to transformers' layout");
  }
  Rope rope{.type = parameters.text("rope_type", parameters.text("type", "default")),
            .head_size = defaults.head_size,
            .theta = positive(parameters, "rope_theta", defaults.theta)};
  if (defaults.is_phi && (rope.type == "su" || rope.type == "yarn")) rope.type = "longrope";
  const std::string trained = "original_max_position_embeddings";
  rope.trained_positions = parameters.size(trained, defaults.max_positions);
  rope.trained_positions = keys.size(trained, defaults.is_phi ? 4096 : rope.trained_positions);
  JsonKeys none(Json::object(), "");
  rope.frequencies.resize(
      count_pairs(keys, rope.type == "proportional" ? none : parameters, defaults));
  rope.frequencies = rope.unscaled_frequencies();

  const double stretch = static_cast<double>(defaults.max_positions) / rope.trained_positions;
  if (rope.type == "linear") {
    rope.factor = positive(parameters, "factor");
    for (float& frequency : rope.frequencies) frequency /= static_cast<float>(rope.factor);
  } else if (rope.type == "llama3") {
    scale_as_llama3(parameters, rope);
  } else if (rope.type == "yarn") {
    scale_as_yarn(parameters, stretch, rope);
  } else if (rope.type == "longrope") {
    scale_as_longrope(parameters, stretch, rope);
  } else if (rope.type == "proportional") {
    scale_in_proportion(parameters, rope);
  } else if (rope.type == "dynamic") {
    positive(parameters, "factor");  // It matters only beyond the positions that hone allows.
  } else if (rope.type != "default") {
    parameters.refuse("rope_type",
                      fmt::format("`{}` is not supported; only default, linear, dynamic, llama3, "
                                  "yarn, longrope and proportional are",
                                  rope.type));
  }
  if (defaults.grows_queries) rope.query_growth = parameters.number("llama_4_scaling_beta", 0);
  parameters.skip({"mrope_section", "mrope_interleaved"});  // In text, the three axes are equal.
  parameters.refuse_unread();
  return rope;
}

}  // namespace hone::model
