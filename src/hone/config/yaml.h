#pragma once

#include "hone/config/node.h"

namespace hone::config {

// One document, with aliases and << merges expanded. Origins are "file:line".
Node read_yaml_file(const fs::path& path);

// The value of an override or a variable; `key` is only for messages.
Node parse_yaml_value(const std::string& text, const std::string& origin, const std::string& key);

// YAML that versions 1.1 and 1.2 read alike: on one line, or a map in block style.
std::string flow_yaml(const Node& node);
std::string block_yaml(const Node& map);

}  // namespace hone::config
