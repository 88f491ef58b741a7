#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "hone/base/files.h"
#include "hone/base/json.h"
#include "hone/config/config.h"
#include "hone/config/node.h"

namespace hone::config {

// Layers, weakest first: defaults, `extends:` files, the file, `override_config_file=`, HONE_*
// variables, and the other `overrides`, each "dotted.key=YAML".
Config load(const fs::path& file, std::span<const std::string> overrides = {});

// The devices that stand in for those that a foreign config asks for.
struct Hardware {
  int64_t devices = 1;
  std::string name = "one process on this machine";
};
using FindHardware = std::function<Hardware(bool cpu_only)>;

struct IdleKey {
  std::string key;
  std::string reason;
  bool is_from_base = false;  // Only the source's file of defaults sets it.
};

struct Loaded {
  std::vector<Config> runs;   // To run in turn; only a foreign config has several.
  std::vector<Node> written;  // For each, the keys that are not left to their defaults.

  std::string dialect;  // Empty for a native config.
  Names notes;          // Where hone differs from the source.
  std::vector<IdleKey> idle_keys;
  Names checkpoints;  // Patterns of those to evaluate.

  void log_notes() const;
  // A line for each reason, with its keys.
  Names idle_notes() const;
};

// As load(), which recognises the files of Tunix, MaxText, Cerebras and Pax too. In place of a file
// it takes a dialect's name, and then that system's arguments among the overrides.
Loaded load_all(const fs::path& file, std::span<const std::string> overrides,
                const FindHardware& find_hardware = {});

bool is_dialect(std::string_view word);
// Whether these arguments of a dialect ask for an evaluation, and not for training.
bool asks_to_evaluate(std::string_view dialect, Names words);

// The same layers before any key is read or checked. The path may be empty, for no file.
Node merge_layers(const fs::path& file, std::span<const std::string> overrides);

// The file alone, as for a run folder's config.yaml.
Config load_resolved(const fs::path& file);

// Every key that applies, with its value. Loading the result gives the same config.
std::string to_yaml(const Config& config);
Json to_json(const Config& config);

Json json_schema();
std::string reference_page();
std::string dialect_page();

struct Change {
  std::string key;
  std::string old_text;
  std::string new_text;
};

// The keys that differ, leaving out those that are free on resume.
std::vector<Change> changed_keys(const Config& saved, const Config& now);

}  // namespace hone::config
