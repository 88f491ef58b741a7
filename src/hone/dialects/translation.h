#pragma once

#include <fmt/format.h>

#include <functional>
#include <span>

#include "hone/config/node.h"
#include "hone/dialects/load.h"

// A foreign config becomes a native one in this folder, and no other knows its keys.
namespace hone::dialects {

// Every line here reads or writes a config.
using namespace config;

struct MeshSizes {
  int64_t dp = 1;
  int64_t fsdp = 1;
  int64_t ep = 1;
  int64_t tp = 1;
  int64_t others = 1;  // Along axes that hone does not have.

  int64_t size() const { return dp * fsdp * ep * tp * others; }
  // By the names that JAX programs give their axes.
  int64_t& along(std::string_view axis) {
    if (axis == "data" || axis == "dp") return dp;
    if (axis.starts_with("fsdp")) return fsdp;
    if (axis == "expert") return ep;
    return axis == "tp" || axis.starts_with("tensor") ? tp : others;
  }
};

// What a dialect is given, and what it has to tell beside its configs.
class Translation {
 public:
  // `words` are the source's own arguments. `overrides` are the native ones, which go on top.
  Translation(Names words, Node overrides, FindHardware find_hardware, Loaded& loaded);

  const Names& words() const { return words_; }
  Loaded& loaded() { return loaded_; }

  // The value that a native override gives this key, or a map of those below it.
  const Node* overridden(std::string_view key) const;
  std::string output_dir_or(const std::string& own) const;

  template <class... Args>
  void note(fmt::format_string<Args...> text, Args&&... args) {
    add_once(loaded_.notes, fmt::format(text, std::forward<Args>(args)...));
  }
  // A key without effect. Plans list it in their notes unless it is `quiet`.
  void list_idle(const std::string& key, const std::string& reason, bool quiet = false);

  const Hardware& hardware();
  // The mesh as it is wanted if that many devices are here, or else one over those that are.
  // Its ep joins fsdp unless it divides the model's `experts`.
  Json mesh_for(const MeshSizes& wanted, int64_t experts = 0);
  // train.precision for a source that computes in bfloat16.
  std::string bfloat16(const std::string& key);

  // Adds a run. Where an override replaces a part of it, what belonged to that part goes too.
  void add_run(Json config, const std::string& origin);
  std::vector<Node> take_runs() { return std::move(runs_); }

 private:
  static void add_once(Names& list, std::string text);
  void yield_model(Json& config);
  void yield_data(Json& config);
  void yield_training(Json& config) const;

  Names words_;
  Node overrides_;
  FindHardware find_hardware_;
  std::optional<Hardware> hardware_;
  Loaded& loaded_;
  std::vector<Node> runs_;
};

// A source's `a.b=value`, as {a: {b: value}}. Only brackets and quotes make the value YAML.
Node parse_argument(const std::string& word);
Node parse_value(const std::string& text, const std::string& origin, const std::string& key);

// Takes `--name=value`, `--name value` and, for one of `switches`, `--name` or `--noname`. The
// other words stay.
Node take_flags(Names& words, const Names& switches);

// The variables that start so, by the rest of their names in small letters.
Node read_variables(std::string_view prefix);

// A file of `key: value` lines.
Node read_map(const fs::path& file);
Node node_of(const Json& value, const std::string& origin);

// The steps that a run's folder has checkpoints of, in order.
std::vector<int64_t> saved_steps(const fs::path& run);
// Whether it is a model, a run or a checkpoint that hone can start from.
bool holds_weights(const fs::path& folder);
// Whether it is a step of an Orbax checkpoint. An address goes by its name, so that a plan needs no
// network.
bool is_orbax(const std::string& path);
bool is_named_like_orbax(const std::string& path);

}  // namespace hone::dialects
