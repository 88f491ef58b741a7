#include <nlohmann/json.hpp>

#include "hone/dialects/cerebras/parts.h"

namespace hone::dialects::cerebras {
namespace {

// cerebras-pytorch's curves count from step 0, and ours from `start`.
void add_level(const Section& keys, Json& entry) {
  if (!keys.get("sparsity").is_map()) {
    entry["level"] = keys.number("sparsity");
    if (entry["algorithm"] == "gmp") entry["initial_level"] = entry["level"];
    return;
  }
  const Section curve = keys.section("sparsity", "sparsity curve");
  if (entry["algorithm"] != "gmp")
    keys.refuse("sparsity", "only gmp follows a curve; use a number");
  curve.word("type", {"linear"});
  // The last update is the last one before `stop`.
  const int64_t start = entry["start"];
  const int64_t every = entry["every"];
  const int64_t last =
      start + (std::max(entry["stop"].get<int64_t>(), start + 1) - 1 - start) / every * every;
  entry.update({{"initial_level", curve.number("init") + curve.number("slope") * start},
                {"level", curve.number("init") + curve.number("slope") * last},
                {"schedule", "linear"},
                {"stop", std::max<int64_t>(last, 1)}});
}

void add_drop_fraction(const Section& keys, Json& entry) {
  entry["schedule"] = "constant";
  if (!keys.get("drop_fraction").is_map()) {
    entry["drop_fraction"] = keys.number("drop_fraction");
    return;
  }
  const Section curve = keys.section("drop_fraction", "sparsity curve");
  if (curve.word("type", {"constant", "cosine"}) == "constant") {
    entry["drop_fraction"] = curve.number("value");
    return;
  }
  if (entry["start"] != 0 || entry["stop"] != curve.integer("half_period", 1))
    curve.refuse("half_period",
                 "hone's cosine runs from step 0 to update.stop; make the two equal");
  entry.update({{"drop_fraction", curve.number("init")}, {"schedule", "cosine"}});
}

Json read_entry(const Section& keys, const Json& config) {
  const std::string algorithm = keys.word("algorithm", {"static", "gmp", "set", "rigl"});
  Json entry = {
      {"level", 0},
      {"algorithm", algorithm},
      {"init", keys.word("init_method", {"random", "topk"}) == "topk" ? "magnitude" : "random"}};
  if (keys.has("param_filter")) {
    const Json& architecture = config["model"]["architecture"];
    std::vector<ModuleName> modules = linear_modules(architecture, ".weight");
    modules.push_back({"model.embedding_layer.word_embeddings.weight", "embed_tokens"});
    if (architecture["tie_word_embeddings"] == false)
      modules.push_back({"model.lm_head.weight", "lm_head"});
    entry["parameters"] = select_modules(modules, architecture["num_hidden_layers"],
                                         glob_test(keys.texts("param_filter")));
    if (entry["parameters"].empty())
      keys.refuse("param_filter", "matches no matrix; use globs such as '*linear_layer.weight'");
  }
  if (algorithm != "static") {
    const Section update = keys.section("update", "update");
    if (!update.has("stop") && !config["train"].contains("steps"))
      update.refuse("stop", "missing, and the run is counted in epochs; give a step");
    entry.update({{"every", update.integer("freq", 1)},
                  {"start", update.integer("start")},
                  {"stop", update.has("stop") ? Json(update.integer("stop", 1))
                                              : config["train"]["steps"]}});
  }
  add_level(keys, entry);
  if (algorithm == "set" || algorithm == "rigl") add_drop_fraction(keys, entry);
  return entry;
}

}  // namespace

void add_sparsity(const Section& init, Json& config) {
  for (const Node& item : init.items("sparsity")) {
    Node map = item;
    if (item.is_scalar()) {
      map = {.form = Node::Form::kMap, .origin = item.origin};
      map.add("sparsity", item);
    }
    Json entry =
        read_entry({init.translation(), map, init.name_of("sparsity."), "sparsity"}, config);
    config["sparsity"].push_back(std::move(entry));
  }
}

}  // namespace hone::dialects::cerebras
