#pragma once

#include <map>

#include "hone/config/node.h"
#include "hone/config/values.h"
#include "hone/dialects/translation.h"

namespace hone::dialects {

enum class Fate { kHonoured, kIdle, kUnsupported };

struct KeyFate {
  Fate fate = Fate::kHonoured;
  std::string reason;  // Why it is idle, or what is unsupported.
  Node usual;          // The source's default.
};

// The keys of one kind of map in a source's config.
struct KeyTable {
  std::string name;
  bool tolerates_unknown = false;  // The source passes over keys that it does not know.
  Named<KeyFate> keys;

  const KeyFate* find(std::string_view key) const;
};

// Those of a dialect's keys.yaml.
const std::vector<KeyTable>& key_tables(std::string_view dialect);
const KeyTable* find_key_table(const std::string& dialect, std::string_view name);

// Whether two values mean the same, however they are written. All empty ones do.
bool is_same_value(const Node& a, const Node& b);
bool is_empty_value(const Node& node);

}  // namespace hone::dialects
