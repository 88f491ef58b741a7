#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone::data {

// A column's name without what people vary: " Input IDs" gives "input_ids".
std::string column_key(std::string_view name);

// A name that occurs twice.
template <class Text>
std::optional<std::string> find_repeat(std::vector<Text> names) {
  std::ranges::sort(names);
  const auto repeat = std::ranges::adjacent_find(names);
  return repeat == names.end() ? std::nullopt : std::optional<std::string>(*repeat);
}

}  // namespace hone::data
