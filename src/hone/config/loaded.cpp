#include "hone/config/loaded.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/log.h"

namespace hone::config {

void Loaded::log_notes() const {
  for (const std::string& note : notes) log::warn("{}", note);
}

Names Loaded::idle_notes() const {
  Names lines;
  for (const bool from_base : {false, true}) {
    Named<Names> by_reason;
    for (const auto& [key, reason, is_from_base] : idle_keys) {
      if (is_from_base != from_base) continue;
      auto group = std::ranges::find(by_reason, reason, &Named<Names>::value_type::first);
      if (group == by_reason.end()) group = by_reason.insert(group, {reason, {}});
      group->second.push_back(key);
    }
    for (const auto& [reason, keys] : by_reason) {
      lines.push_back(fmt::format("no effect here{} ({}): {}",
                                  from_base ? ", from the base file" : "", reason,
                                  fmt::join(keys, ", ")));
    }
  }
  return lines;
}

}  // namespace hone::config
