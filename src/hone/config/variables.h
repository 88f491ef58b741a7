#pragma once

#include "hone/config/keys.h"

namespace hone::config {

// One value for one dotted key, from a variable or the command line.
struct Setting {
  std::string key;
  std::string value;
  std::string origin;
};

// What the HONE_* variables set, a section before its keys.
std::vector<Setting> settings_from_environment(std::span<const Key> keys);

}  // namespace hone::config
