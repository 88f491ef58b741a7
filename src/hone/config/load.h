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

// The same layers before any key is read or checked. `content` is the file's, which may be a pipe
// and so is read once. The path may be empty, for no file.
Node merge_layers(const fs::path& file, Node content, std::span<const std::string> overrides);
// Reads and checks every key.
Config resolve(const Node& merged);

// The file alone, as for a run folder's config.yaml.
Config load_resolved(const fs::path& file);

// Every key that applies, with its value. Loading the result gives the same config.
std::string to_yaml(const Config& config);
Json to_json(const Config& config);

Json json_schema();
std::string reference_page();

struct Change {
  std::string key;
  std::string old_text;
  std::string new_text;
};

// The keys that differ, leaving out those that are free on resume.
std::vector<Change> changed_keys(const Config& saved, const Config& now);

}  // namespace hone::config
