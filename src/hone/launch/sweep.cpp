#include "hone/launch/sweep.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/config/yaml.h"
#include "hone/launch/request.h"

namespace hone::launch {
namespace {

constexpr size_t kMostPoints = 256;

// The value itself where it can be part of a path, and else its hash.
std::string label_of(const config::Node& value) {
  constexpr size_t kLongest = 24;
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '.' || c == '-'; };
  std::string text = value.is_scalar() ? value.text : config::flow_yaml(value);
  if (text.size() <= kLongest && std::ranges::all_of(text, is_plain)) return text;
  return Hasher().add(text).hex().substr(0, 8);
}

}  // namespace

std::vector<SweepPoint> sweep_points(std::span<const std::string> axes) {
  std::vector<SweepPoint> points(1);
  std::set<std::string> keys;
  for (const std::string& axis : axes) {
    const std::string key = axis.substr(0, axis.find('='));
    const config::Names path = config::split(key, ".");
    if (key.size() + 1 >= axis.size() || std::ranges::count(path, "") > 0) {
      throw InputError("--sweep: `{:.100}` is no axis; write one like seed=1,2,3", axis);
    }
    if (!keys.insert(key).second) throw InputError("--sweep: {} is given twice; join them", key);
    // As a YAML list, so that a comma inside brackets or quotes stays in its value.
    const config::Node values =
        config::parse_yaml_value("[" + axis.substr(key.size() + 1) + "]", "--sweep", key);
    if (values.children.empty() || points.size() * values.children.size() > kMostPoints) {
      throw InputError("--sweep: the grid must have 1 to {} points; change the values of {}",
                       kMostPoints, key);
    }
    std::vector<SweepPoint> grid;
    for (const SweepPoint& point : points) {
      for (const config::Node& value : values.children) {
        SweepPoint& next = grid.emplace_back(point);
        put(next.layer, path, value);
        if (!next.label.empty()) next.label += '_';
        next.label += path.back() + "-" + label_of(value);
      }
    }
    points = std::move(grid);
  }
  return points;
}

}  // namespace hone::launch
