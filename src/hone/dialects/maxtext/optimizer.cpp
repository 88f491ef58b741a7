#include <cmath>

#include "hone/dialects/maxtext/parts.h"
#include "hone/dialects/rates.h"

namespace hone::dialects::maxtext {

Json read_rates(const Section& keys) {
  const int64_t steps = keys.integer("steps", -1);
  const int64_t stated = keys.integer("learning_rate_schedule_steps", -1);
  const auto length = static_cast<double>(stated == -1 ? steps : stated);
  const double peak = keys.number("learning_rate");
  const double warmup = std::floor(length * keys.number("warmup_steps_fraction"));
  double decay = length - warmup;
  const char* path = "cosine";
  if (keys.word("lr_schedule_type", {"cosine", "wsd"}) == "wsd") {
    decay = std::floor(length * keys.number("wsd_decay_steps_fraction"));
    if (keys.word("wsd_decay_style", {"linear", "cosine"}) == "linear") path = "linear";
  }
  if (warmup + decay > length || decay < 0)
    keys.refuse("warmup_steps_fraction",
                "the warm-up and the decay are longer than the schedule; lower it");
  std::vector<Corner> corners = {{0, 0}, {warmup, peak}};
  if (length - decay > warmup) corners.push_back({length - decay, peak});
  // The decay ends a step early, and a line of one step does not move.
  if (decay > (*path == 'l' ? 1 : 0))
    corners.push_back({length - 1, peak * keys.number("learning_rate_final_fraction"), path});
  if (steps > length) corners.push_back({length, 0, "hold"});
  return through(corners);
}

Json warmup_and_cosine(const Section& keys, int64_t steps, double final_fraction) {
  const double peak = keys.number("learning_rate");
  const double warmup = std::floor(steps * keys.number("warmup_steps_fraction"));
  if (warmup >= steps) keys.refuse("warmup_steps_fraction", "leaves no step to decay in; lower it");
  return through(
      {{0, 0}, {warmup, peak}, {static_cast<double>(steps), peak * final_fraction, "cosine"}});
}

void add_optimizer(const Section& keys, const Json& architecture, const Json& rates, Json& config) {
  const std::string type = keys.word("opt_type", {"adamw", "adam_pax", "sgd", "muon"});
  Json& optimizer = config["optimizer"];
  optimizer = {{"name", type == "adam_pax" ? "adamw" : type},
               {"max_grad_norm", keys.number("gradient_clipping_threshold")}};
  set_rates(config, rates);
  if (type == "sgd") return;
  optimizer["betas"] = {keys.number("adam_b1"), keys.number("adam_b2")};
  optimizer["eps"] = keys.number("adam_eps");
  if (type == "muon") {
    optimizer["momentum"] = keys.number("muon_beta");
    optimizer["weight_decay"] = keys.number("muon_weight_decay");
    if (keys.has("muon_consistent_rms")) {
      if (keys.number("muon_consistent_rms") != 0.2)
        keys.refuse("muon_consistent_rms", "use 0.2 or None");
      optimizer["rate_scaling"] = "match_rms_adamw";
    }
    keys.translation().note(
        "opt_type: hone's Muon is PyTorch's, with one weight decay, muon_weight_decay; its steps "
        "are near optax's but not equal");
    return;
  }
  optimizer["weight_decay"] = keys.number("adam_weight_decay");
  optimizer["decay_norms_and_biases"] = true;
  if (architecture["model_type"] == "gemma4_text") {  // Its embedding is smaller by this factor.
    const double factor = std::sqrt(architecture["hidden_size"].get<double>());
    optimizer["groups"] =
        Json::array({{{"parameters", "embed_tokens"},
                      {"rate_factor", 1 / factor},
                      {"weight_decay", factor * keys.number("adam_weight_decay")}}});
    return;
  }
  Names spared = matching_parameters(keys, "adamw_mask", architecture, true);
  if (keys.has("trainable_parameters_mask")) {
    const Names frozen =
        matching_parameters(keys, "trainable_parameters_mask", architecture, false);
    std::erase_if(spared, [&](const auto& name) { return std::ranges::count(frozen, name) > 0; });
  }
  if (!spared.empty())
    optimizer["groups"] = Json::array({{{"parameters", spared}, {"weight_decay", 0}}});
}

}  // namespace hone::dialects::maxtext
