#include <algorithm>
#include <cmath>

#include "hone/base/strings.h"
#include "hone/dialects/cerebras/parts.h"
#include "hone/dialects/rates.h"

namespace hone::dialects::cerebras {
namespace {

constexpr const char* kStart = "initial_learning_rate";

Phase read_scheduler(Translation& translation, const NamedClass& scheduler);

std::vector<Phase> read_parts(const Section& options, const char* key) {
  std::vector<Phase> parts;
  for (const NamedClass& part : NamedClass::all_in(options.get(key), options.name_of(key)))
    parts.push_back(read_scheduler(options.translation(), part));
  if (parts.empty()) options.refuse(key, "missing; list a scheduler");
  return parts;
}

// Gives each phase but the last the steps up to its milestone.
Json between_milestones(const Section& options, std::vector<Phase> phases) {
  const std::vector<double> ends = options.numbers("milestones");
  if (ends.size() + 1 != phases.size() || !std::ranges::is_sorted(ends))
    options.refuse("milestones",
                   fmt::format("give {} of them, in rising order", phases.size() - 1));
  for (size_t i = 0; i < ends.size(); ++i) phases[i].steps = ends[i] - (i > 0 ? ends[i - 1] : 0);
  return in_turn(phases);
}

Json sequential(const Section& options) {
  const std::vector<Phase> phases = read_parts(options, "schedulers");
  if (options.has("milestones")) return between_milestones(options, phases);
  if (std::any_of(phases.begin(), phases.end() - 1, [](const Phase& it) { return it.steps < 0; }))
    options.refuse("schedulers",
                   "one before the last has no total_iters; add it, or give milestones");
  return in_turn(phases);
}

Json piecewise(const Section& options) {
  std::vector<Phase> phases;
  for (const double rate : options.numbers("learning_rates"))
    phases.push_back({constant_rate(rate)});
  if (phases.empty()) options.refuse("learning_rates", "missing; list the rates");
  return between_milestones(options, phases);
}

Json chained(const Section& options) {
  Json parts = Json::array();
  for (const Phase& part : read_parts(options, "schedulers"))
    parts.push_back(parts.empty() ? part.rates : relative(part.rates));
  return {{"name", "product"}, {"phases", parts}};
}

Json swinging(double from, double to, int64_t steps, const char* path) {
  return {{"name", "cyclic"},
          {"start_factor", from},
          {"end_factor", to},
          {"every", steps},
          {"path", path}};
}

Json cyclic(const Section& options) {
  Json rates = swinging(options.number("base_lr"), options.number("max_lr"),
                        options.integer("step_size_up", 1), "linear");
  if (options.has("step_size_down")) rates["return_steps"] = options.integer("step_size_down", 1);
  const std::string mode = options.word("mode", {"triangular", "triangular2", "exp_range"});
  if (mode == "triangular2") rates["cycle_gamma"] = 0.5;
  if (mode == "exp_range") rates["gamma"] = options.number("gamma");
  return rates;
}

Json warm_restarts(const Section& options) {
  const double top = options.number(kStart);
  const double floor = options.number("eta_min");
  const int64_t period = options.integer("T_0", 1);
  options.translation().note(
      "CosineAnnealingWarmRestarts: after its first cycle cerebras-pytorch holds the highest and "
      "the "
      "lowest rate in turn, and so does hone; `schedule={{name: cosine, cycles: N}}` restarts the "
      "curve");
  return in_turn({{through({{0, top}, {static_cast<double>(period), floor, "cosine"}}),
                   static_cast<double>(period)},
                  {swinging(top, floor, period, "hold")}});
}

Json one_cycle(const Section& options) {
  const double start = options.number(kStart);
  const double total = options.number("total_steps", 2);
  const double rise = options.number("pct_start") * total - 1;
  const char* path =
      options.word("anneal_strategy", {"cos", "linear"}) == "cos" ? "cosine" : "linear";
  std::vector<Corner> corners = {{0, start}, {rise, options.number("max_lr"), path}};
  if (options.flag("three_phase")) corners.push_back({2 * rise, start, path});
  corners.push_back({total - 1, start / options.number("final_div_factor", 1e-9), path});
  return through(corners);
}

Json inverse_root(const Section& options) {
  const int64_t warmup = options.integer("warmup_steps", 1);
  const double rate = options.number(kStart) * options.number("scale") / std::sqrt(warmup);
  return in_turn({{constant_rate(rate), static_cast<double>(warmup)},
                  {{{"name", "inverse_sqrt"}, {"start_factor", rate}, {"timescale", warmup}}}});
}

Json rates_of(const std::string& name, const Section& options) {
  if (name == "constantlr") return constant_rate(options.number("learning_rate"));
  if (name == "sequentiallr") return sequential(options);
  if (name.starts_with("chained")) return chained(options);
  if (name == "scaleperparamlr") return read_parts(options, "scheduler")[0].rates;
  if (name == "piecewiseconstantlr") return piecewise(options);
  if (name == "cycliclr") return cyclic(options);
  if (name == "cosineannealingwarmrestarts") return warm_restarts(options);
  if (name == "onecyclelr") return one_cycle(options);
  if (name == "inversesquarerootdecaylr") return inverse_root(options);
  const double start = options.number(kStart);
  if (name == "cosineannealinglr")
    return swinging(start, options.number("eta_min"), options.integer("T_max", 1), "cosine");
  if (name == "multiplicativelr") return decaying(start, options.number("coefficient"), 1, false);
  if (name == "steplr")
    return decaying(start, options.number("gamma"), options.integer("step_size", 1), true);
  if (name == "multisteplr") {
    std::vector<double> steps = options.numbers("milestones");
    std::ranges::sort(steps);
    std::vector<Corner> corners = {{0, start}};
    for (const double step : steps)
      corners.push_back({step, corners.back().rate * options.number("gamma"), "hold"});
    return through(corners);
  }
  if (name == "exponentiallr")
    return decaying(start, options.number("decay_rate"), options.integer("total_iters", 1),
                    options.flag("staircase"));
  if (name == "inverseexponentialtimedecaylr") {
    return {{"name", "inverse_time"},
            {"start_factor", start},
            {"power", options.number("step_exponent")},
            {"every", options.integer("total_iters", 1)},
            {"slope", options.number("decay_rate")},
            {"staircase", options.flag("staircase")}};
  }
  return through({{0, start},
                  {options.number("total_iters"), options.number("end_learning_rate"),
                   name == "cosinedecaylr" ? "cosine" : "linear",
                   name == "polynomiallr" ? options.number("power") : 1}});
}

// Its steps are negative if it states none.
Phase read_scheduler(Translation& translation, const NamedClass& scheduler) {
  const Section options = scheduler.open(translation, "scheduler");
  return {rates_of(lowercase(scheduler.name), options),
          options.has("total_iters") ? static_cast<double>(options.integer("total_iters")) : -1};
}

Json read_rule(const std::string& name, const Section& options) {
  Json rule = {{"name", name}};
  const KeyTable& table = *find_key_table("cerebras", "optimizer " + name);
  for (const auto& [key, native] : {std::pair{"weight_decay", "weight_decay"},
                                    {"betas", "betas"},
                                    {"eps", "eps"},
                                    {"momentum", "momentum"},
                                    {"dampening", "dampening"},
                                    {"nesterov", "nesterov"},
                                    {"amsgrad", "amsgrad"},
                                    {"rho", "alpha"},
                                    {"alpha", "alpha"},
                                    {"lambd", "lambda"},
                                    {"lr_decay", "rate_decay"},
                                    {"initial_accumulator_value", "initial_sum"},
                                    {"scale_parameter", "scale_parameter"},
                                    {"momentum_decay", "momentum_decay"},
                                    {"centered", "centered"},
                                    {"etas", "etas"},
                                    {"step_sizes", "step_sizes"}}) {
    if (table.find(key) != nullptr) rule[native] = json_of(options.get(key));
  }
  if (name == "adam" || name == "radam") rule["bias_correction"] = "rate";
  if (name == "adamw") rule["bias_correction"] = options.flag("correct_bias") ? "rate" : "none";
  if (name == "lamb") {
    rule["bias_correction"] = "none";
    rule.update(options.flag("adam") ? Json{{"name", "adamw"}} : Json{{"max_weight_norm", 10}});
  }
  if (name == "adafactor") {
    const std::vector<double> eps = options.numbers("eps");
    if (eps.size() != 2 || eps[0] > 1e-20 || eps[1] != 1e-3)
      options.refuse("eps", "hone supports only the default; set it to [1e-30, 1e-3]");
    rule.update({{"eps", 1e-30}, {"relative_step", false}});
  }
  return rule;
}

// Of muP, and what adjust_learning_rate makes of them.
Json read_groups(const Section& options, const Section& model, const Json& architecture) {
  const Section adjusted = options.section("adjust_learning_rate", "adjust_learning_rate");
  const auto narrowing = [&](const char* base, const char* size) {
    return model.has(base) ? model.number(base) / model.number(size, 1) : 1;
  };
  Json groups = Json::array();
  const auto add = [&](const char* name, const Names& parameters, double factor) {
    if (adjusted.has("decoder_kernel") && parameters[0] != "embed_*")
      factor = adjusted.number("decoder_kernel");
    if (adjusted.has(name)) factor = adjusted.number(name);
    if (factor != 1) groups.push_back({{"parameters", parameters}, {"rate_factor", factor}});
  };
  const double by_width = narrowing("mup_base_hidden_size", "hidden_size");
  Names mlp_in = {"up_proj.weight"};
  if (architecture["gated_mlp"] == true) mlp_in.emplace_back("gate_proj.weight");
  add("embedding", {"embed_*"}, 1);
  add("decoder_attention", {"[qkvo]_proj.weight"}, by_width);
  if (architecture.contains("num_experts")) {  // The two groups of the MLP miss their names.
    mlp_in = {"gate_up_proj.weight", "down_proj.weight"};
    if (architecture.contains("shared_expert_intermediate_size"))
      mlp_in.insert(mlp_in.end(), {"gate_proj.weight", "up_proj.weight"});
    add("decoder_kernel", mlp_in, 1);
    return groups;
  }
  add("decoder_input_ffn", mlp_in, by_width);
  add("decoder_output_ffn", {"down_proj.weight"}, narrowing("mup_base_filter_size", "filter_size"));
  return groups;
}

}  // namespace

void add_optimizer(const Section& init, const Section& model, Json& config) {
  const auto named = NamedClass::all_in(init.get("optimizer"), init.name_of("optimizer"));
  if (named.size() != 1) init.refuse("optimizer", "name one class, as in `AdamW: {lr: 1e-4}`");
  const Section options = named[0].open(init.translation(), "optimizer");
  Json& optimizer = config["optimizer"];
  optimizer.update(read_rule(lowercase(named[0].name), options));
  const Json groups = read_groups(options, model, config["model"]["architecture"]);
  if (!groups.empty() && !config["model"].contains("lora")) optimizer["groups"] = groups;

  const auto schedulers = NamedClass::all_in(init.get("schedulers"), init.name_of("schedulers"));
  if (schedulers.size() > 1)
    init.refuse("schedulers",
                "hone follows one schedule; put them in a SequentialLR or a ChainedScheduler");
  if (schedulers.empty()) {
    set_rates(config,
              constant_rate(options.number(options.has("learning_rate") ? "learning_rate" : "lr")));
    return;
  }
  for (const char* key : {"lr", "learning_rate"})
    options.list_idle(key, "the scheduler sets the rate");
  set_rates(config, read_scheduler(init.translation(), schedulers[0]).rates);
}

}  // namespace hone::dialects::cerebras
