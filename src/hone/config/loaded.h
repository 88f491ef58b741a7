#pragma once

#include <functional>

#include "hone/config/config.h"
#include "hone/config/node.h"

// What reading a config gives, whichever trainer it was written for.
namespace hone::config {

// The devices that stand in for those that a foreign config asks for.
struct Hardware {
  int64_t devices = 1;
  std::string name = "one process on this machine";
  int64_t slices = 1;
  bool is_compiled = false;  // By XLA.
};
// From the key `device`.
using FindHardware = std::function<Hardware(const std::string& device)>;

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

}  // namespace hone::config
