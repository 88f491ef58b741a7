#include <algorithm>
#include <map>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/keys.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/builtin.h"
#include "hone/train/sparsity/sparsity.h"

namespace hone::train {
namespace {

constexpr const char* kCheckLoss = "check_loss";
constexpr const char* kSparsity = "sparsity";
constexpr const char* kJsonl = "jsonl";

struct Kind {
  std::string list;  // The config's key that may name it.
  CallbackFactory factory;
};

std::map<std::string, Kind>& kinds() {
  static std::map<std::string, Kind> table = {
      {kCheckLoss, {"callbacks", make_check_loss}},
      {"norms", {"callbacks", make_norms}},
      {"rates", {"callbacks", make_rates}},
      {"optimizer_values", {"callbacks", make_optimizer_values}},
      {"early_stopping", {"callbacks", make_early_stopping}},
      {"keep_best", {"callbacks", make_keep_best}},
      {"samples", {"callbacks", make_samples}},
      {"show_model", {"callbacks", make_show_model}},
      {"profile", {"callbacks", make_profile}},
      {"lines", {"loggers", make_lines}},
      {"progress", {"loggers", make_progress}},
      {kJsonl, {"loggers", make_jsonl}},
      {"tensorboard", {"loggers", make_tensorboard}},
      {"wandb", {"loggers", make_wandb}},
      {"mlflow", {"loggers", make_mlflow}},
  };
  return table;
}

void add_kind(const std::string& name, Kind kind) {
  const bool added = name != kSparsity && kinds().emplace(lowercase(name), std::move(kind)).second;
  require(added, "the name `{}` is taken by another callback or logger; register another", name);
}

// What to write in place of a name that `list` cannot hold.
std::string advice(const std::string& name, const std::string& list) {
  config::Names all;
  config::Names fitting;
  for (const auto& [known, kind] : kinds()) {
    all.push_back(known);
    if (kind.list == list) fitting.push_back(known);
  }
  const auto near = nearest(name, all);
  if (!near) return "use " + config::either(fitting);
  const std::string& home = kinds().at(*near).list;
  if (home == list) return fmt::format("did you mean `{}`?", *near);
  return fmt::format("list `{}` under `{}:`", *near, home);
}

auto find_named(std::vector<NamedCallback>& callbacks, const std::string& name) {
  return std::ranges::find(callbacks, name, &NamedCallback::name);
}

void add_listed(std::vector<NamedCallback>& made, const std::vector<config::Plugin>& entries,
                const std::string& list) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const config::Plugin& entry = entries[i];
    const std::string key = fmt::format("{}[{}]", list, i);
    // A Python file's state is saved under a name that a move of its folder does not change.
    const std::string name =
        entry.is_python() ? fs::path(entry.name).filename().string() : lowercase(entry.name);
    const auto kind = kinds().find(name);
    if (!entry.is_python() && (kind == kinds().end() || kind->second.list != list)) {
      throw InputError("{}: `{:.60}` is not one of the {}; {}", place_of(entry, key), entry.name,
                       list, advice(name, list));
    }
    if (find_named(made, name) != made.end()) {
      throw InputError("{}: `{}` is listed twice; keep one entry{}", place_of(entry, key), name,
                       entry.is_python() ? ", or give two files different names" : "");
    }
    made.push_back(
        {name,
         entry.is_python() ? make_python_callback(entry, key) : kind->second.factory(entry, key),
         list == "loggers"});
  }
}

void add_unless_listed(std::vector<NamedCallback>& made, const std::string& name) {
  if (find_named(made, name) == made.end()) {
    const auto& [list, factory] = kinds().at(name);
    made.push_back({name, factory({name}, name), list == "loggers"});
  }
}

}  // namespace

void register_callback(const std::string& name, CallbackFactory factory) {
  add_kind(name, {"callbacks", std::move(factory)});
}

void register_logger(const std::string& name, CallbackFactory factory) {
  add_kind(name, {"loggers", std::move(factory)});
}

std::vector<NamedCallback> make_callbacks(const config::Config& config) {
  std::vector<NamedCallback> made;
  if (config.model.lora && !config.model.lora->shared_a.empty())
    made.push_back({"(shared adapters)", make_shared_adapters()});
  if (auto sparsity = make_sparsity(config)) made.push_back({kSparsity, std::move(sparsity)});
  if (!config.eval.metrics.empty()) made.push_back({"(answers)", make_answers()});
  add_listed(made, config.callbacks, "callbacks");
  add_listed(made, config.loggers, "loggers");
  add_unless_listed(made, kJsonl);
  add_unless_listed(made, kCheckLoss);
  const auto check = find_named(made, kCheckLoss);
  std::rotate(made.begin(), check, check + 1);
  return made;
}

void remove_loggers(std::vector<NamedCallback>& callbacks) {
  std::erase_if(callbacks, [](const NamedCallback& named) { return named.is_logger; });
}

}  // namespace hone::train
