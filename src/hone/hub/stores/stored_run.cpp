#include "hone/hub/stores/stored_run.h"

#include <set>

#include "hone/hub/run_mark.h"
#include "hone/hub/runs.h"

namespace hone::hub {

std::string unit_of(const std::string& name) {
  const size_t slash = name.find('/');
  if (slash == std::string::npos || name.starts_with("tensorboard/")) return "";
  return name.substr(0, name.starts_with("checkpoints/") ? name.find('/', slash + 1) : slash);
}

bool is_marker(const std::string& name) {
  const std::string unit = unit_of(name);
  if (unit == "tokenizer") return name == "tokenizer/tokenizer.json";
  if (unit.starts_with("checkpoints/")) return name == join_names(unit, kManifest);
  return !unit.empty() && (name == unit + "/config.json" || name == unit + "/adapter_config.json");
}

std::optional<int64_t> step_of_unit(const std::string& unit) {
  return unit.starts_with("checkpoints/") ? step_of(fs::path(unit).filename()) : std::nullopt;
}

bool is_name_of_run(const std::string& name) {
  static const std::set<std::string> names = {"config.yaml", "metrics.jsonl", "checkpoints",
                                              "final",       "tokenizer",     "base",
                                              "best",        "tensorboard"};
  const std::string top = name.substr(0, name.find('/'));
  return names.contains(top) || top.starts_with("final-step-") || top.starts_with("extras-of-");
}

Objects whole_part(const Objects& objects) {
  // The last two are no part of a run, but tell that the folder is a model's.
  static const std::set<std::string> alone = {kRunMark,
                                              kRunLock,
                                              "config.yaml",
                                              "metrics.jsonl",
                                              "samples.jsonl",
                                              "answers.jsonl",
                                              "completions.jsonl",
                                              "config.json",
                                              "adapter_config.json"};
  static const std::set<std::string> folders = {"tokenizer", "base", "best", "final"};
  std::set<std::string> whole;
  for (const auto& [name, object] : objects) {
    const std::string unit = unit_of(name);
    if (is_marker(name) && (folders.contains(unit) || step_of_unit(unit))) whole.insert(unit);
  }
  Objects kept;
  for (const auto& [name, object] : objects) {
    if (alone.contains(name) || name.starts_with("tensorboard/") || whole.contains(unit_of(name))) {
      kept[name] = object;
    }
  }
  return kept;
}

}  // namespace hone::hub
