#include <algorithm>
#include <cmath>

#include "hone/base/strings.h"
#include "hone/dialects/rates.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects::tunix {
namespace {

// Each function takes the keys that match its arguments, and Tunix drops the rest.
class Arguments {
 public:
  Arguments(Translation& translation, Node keys, std::string path)
      : translation_(translation), keys_(std::move(keys)), path_(std::move(path)) {}

  Section own() {
    return {translation_, take("optimizer_config"), path_ + ".", "optimizer_config"};
  }

  Section of(const std::string& group, const Section& own, const char* key) {
    const std::string name = own.text(key);
    if (name.empty()) own.refuse(key, "missing; name a function of optax, such as adamw");
    Node options = take(group + " " + name);
    options.origin = own.get(key).origin;
    return NamedClass{name, options, path_}.open(translation_, group);
  }

  void list_dropped() const {
    for (const Node& key : keys_.children) {
      if (std::ranges::count(taken_, key.key) == 0)
        translation_.list_idle(path_ + "." + key.key, "neither opt_type nor schedule_type takes it",
                               key.strength < 0);
    }
  }

 private:
  Node take(const std::string& table_name) {
    const KeyTable* table = find_key_table("tunix", table_name);
    Node taken = keys_;
    std::erase_if(taken.children, [&](const Node& key) {
      return table == nullptr || table->find(key.key) == nullptr;
    });
    for (const Node& key : taken.children) taken_.push_back(key.key);
    return taken;
  }

  Translation& translation_;
  Node keys_;
  std::string path_;
  Names taken_;
};

// Each boundary multiplies the rate.
Json scaled_at(double rate, const std::map<double, double>& scales, const char* path) {
  std::vector<Corner> corners = {{0, rate}};
  for (const auto& [step, scale] : scales)
    corners.push_back({step, corners.back().rate * scale, path});
  return through(corners);
}

std::map<double, double> read_scales(const Section& keys) {
  std::map<double, double> scales;
  for (const Node& entry : keys.get("boundaries_and_scales").children) {
    const auto step = string_node(entry.key).to_number();
    if (!(step >= 0) || !(entry.to_number() >= 0))
      keys.refuse("boundaries_and_scales", "use a map of steps to factors, such as {1000: 0.1}");
    scales[*step] = *entry.to_number();
  }
  return scales;
}

Json exponential(const Section& keys, double start) {
  if (keys.number("transition_steps", -1e9) <= 0 || keys.number("decay_rate") == 0)
    return constant_rate(start);
  Json rates = decaying(start, keys.number("decay_rate"), keys.integer("transition_steps"),
                        keys.flag("staircase"));
  if (keys.has("end_value")) rates["end_factor"] = keys.number("end_value");
  return in_turn(
      {{constant_rate(start), static_cast<double>(keys.integer("transition_begin"))}, {rates}});
}

Json warmup_cosine(const Section& keys) {
  const double warmup = keys.number("warmup_steps");
  const double end = keys.number("decay_steps");
  if (end <= warmup)
    keys.refuse("decay_steps", "it includes the warm-up; make it more than warmup_steps");
  return through({{0, keys.number("init_value")},
                  {warmup, keys.number("peak_value")},
                  {end, keys.number("end_value"), "cosine", keys.number("exponent")}});
}

Json restarts(const Section& keys) {
  std::vector<Phase> phases;
  for (const Node& cycle : keys.items("cosine_kwargs")) {
    const Section own(keys.translation(), cycle, keys.name_of("cosine_kwargs."),
                      "schedule warmup_cosine_decay_schedule");
    phases.push_back({warmup_cosine(own), own.number("decay_steps")});
  }
  if (phases.empty()) keys.refuse("cosine_kwargs", "missing; list each cycle's arguments");
  return in_turn(phases);
}

Json one_cycle(const Section& keys, bool is_linear) {
  const double steps = keys.number("transition_steps", 1);
  const double rise = keys.number("div_factor", 1e-9);
  const double fall = keys.number("final_div_factor", 1e-9);
  std::map<double, double> scales = {{std::floor(keys.number("pct_start") * steps), rise}};
  if (is_linear) scales[std::floor(keys.number("pct_final") * steps)] = 1 / rise;
  scales[steps] = 1 / (is_linear ? fall : rise * fall);
  return scaled_at(keys.number("peak_value") / rise, scales, is_linear ? "linear" : "cosine");
}

Json read_rates(const std::string& name, const Section& keys) {
  if (name == "constant_schedule") return constant_rate(keys.number("value"));
  if (name == "warmup_cosine_decay_schedule") return warmup_cosine(keys);
  if (name == "sgdr_schedule") return restarts(keys);
  if (name.ends_with("onecycle_schedule")) return one_cycle(keys, name.starts_with("linear"));
  const double start = keys.number("init_value");
  if (name == "exponential_decay") return exponential(keys, start);
  if (name == "piecewise_constant_schedule") return scaled_at(start, read_scales(keys), "hold");
  if (name == "piecewise_interpolate_schedule") {
    const bool is_linear = keys.word("interpolate_type", {"linear", "cosine"}) == "linear";
    return scaled_at(start, read_scales(keys), is_linear ? "linear" : "cosine");
  }
  if (name == "cosine_decay_schedule") {
    return through({{0, start},
                    {keys.number("decay_steps", 1), start * keys.number("alpha"), "cosine",
                     keys.number("exponent")}});
  }
  if (name.starts_with("warmup_")) {
    const double warmup = keys.number("warmup_steps");
    Json rise = warmup > 0 ? through({{0, start}, {warmup, keys.number("peak_value")}})
                           : constant_rate(start);
    if (name == "warmup_constant_schedule") return rise;
    return in_turn({{rise, warmup}, {exponential(keys, keys.number("peak_value"))}});
  }
  const double begin = keys.number("transition_begin");
  if (keys.number("transition_steps", -1e9) <= 0) return constant_rate(start);
  return through({{0, start},
                  {begin, start},
                  {begin + keys.number("transition_steps"), keys.number("end_value"), "linear",
                   name == "polynomial_schedule" ? keys.number("power") : 1}});
}

Json read_rule(const std::string& name, const Section& keys) {
  const KeyTable& table = *find_key_table("tunix", "optimizer " + name);
  Json rule = {{"name", name.starts_with("nadam") ? name.substr(1) : name}};
  if (table.find("b1") != nullptr) rule["betas"] = {keys.number("b1"), keys.number("b2")};
  for (const auto& [key, native] : {std::pair{"eps", "eps"},
                                    {"weight_decay", "weight_decay"},
                                    {"nesterov", "nesterov"},
                                    {"momentum", "momentum"},
                                    {"rho", "alpha"},
                                    {"decay", "alpha"},
                                    {"centered", "centered"},
                                    {"eps_in_sqrt", "eps_under_root"},
                                    {"initial_accumulator_value", "initial_sum"}}) {
    const KeyFate* known = table.find(key);
    if (known != nullptr && known->fate == Fate::kHonoured) rule[native] = json_of(keys.get(key));
  }
  if (name == "adagrad") rule["eps_under_root"] = true;
  if (rule.contains("weight_decay")) rule["decay_norms_and_biases"] = true;
  return rule;
}

}  // namespace

void add_optimizer(Translation& translation, Node keys, const std::string& path, Json& config) {
  if (!keys.is_map()) keys.refuse(path, "missing; give at least opt_type and learning_rate");
  Arguments arguments(translation, std::move(keys), path);
  const Section own = arguments.own();
  config["optimizer"] =
      read_rule(lowercase(own.text("opt_type")), arguments.of("optimizer", own, "opt_type"));
  const double clip = own.has("max_grad_norm") ? own.number("max_grad_norm") : 0;
  config["optimizer"]["max_grad_norm"] = clip;
  if (clip > 0 && translation.overridden("optimizer.max_grad_norm") == nullptr) {
    translation.note(
        "{}: hone clips gradients to {}, as Tunix's docs say, though its code never does; "
        "optimizer.max_grad_norm=0 gives the code's behaviour",
        own.name_of("max_grad_norm"), clip);
  }
  if (!own.has("schedule_type")) {
    set_rates(config, constant_rate(own.number("learning_rate")));
  } else {
    const Section schedule = arguments.of("schedule", own, "schedule_type");
    set_rates(config, read_rates(lowercase(own.text("schedule_type")), schedule));
    if (own.has("learning_rate") && translation.overridden("schedule.name") == nullptr) {
      translation.note(
          "{}: hone follows the schedule, as Tunix's docs say, though in its code learning_rate "
          "wins; schedule.name=constant optimizer.learning_rate={} gives the code's behaviour",
          own.name_of("schedule_type"), own.number("learning_rate"));
    }
  }
  arguments.list_dropped();
}

}  // namespace hone::dialects::tunix
