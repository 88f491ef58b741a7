#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hone::train {

// One step's figures, in the order in which they were first set.
class Metrics {
 public:
  using Entry = std::pair<std::string, double>;

  void set(std::string name, double value) {
    const auto entry = std::ranges::find(entries_, name, &Entry::first);
    if (entry == entries_.end()) {
      entries_.emplace_back(std::move(name), value);
    } else {
      entry->second = value;
    }
  }

  void add(const std::string& name, double value) { set(name, find(name).value_or(0) + value); }

  std::optional<double> find(std::string_view name) const {
    const auto entry = std::ranges::find(entries_, name, &Entry::first);
    return entry == entries_.end() ? std::nullopt : std::optional(entry->second);
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace hone::train
