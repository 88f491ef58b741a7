#pragma once

#include <string>

#include "hone/config/config.h"

namespace hone::train {

struct NoOptions {
  void describe(config::Fields& /*field*/) {}
};

template <class Options>
Options read_options(const config::Plugin& entry, const std::string& key) {
  Options options;
  config::parse_into(options, entry.options, key);
  return options;
}

// What a message about the entry starts with: "tune.yaml:12: callbacks[0]".
inline std::string place_of(const config::Plugin& entry, const std::string& key) {
  return entry.options.origin.empty() ? key : entry.options.origin + ": " + key;
}

}  // namespace hone::train
