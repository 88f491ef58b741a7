#pragma once

#include "hone/config/fields.h"
#include "hone/config/node.h"

namespace hone::config {

// Fills a struct from what the user wrote, checking every rule.
void read_into(Slot structure, const Node& node, const std::string& prefix);

// {a: {b: value}} for the key `a.b`.
Node nest_under(const std::string& key, Node value);

enum class Keep { kAll, kWhatDecidesTheResult };

// A value as the user could write it.
Node dump(Slot slot, const Rules& rules = {}, Keep keep = Keep::kAll);

}  // namespace hone::config
