#include "fuzz/mutate_json.h"

#include <nlohmann/json.hpp>

#include <random>
#include <vector>

#include "hone/base/json.h"

namespace hone::fuzz {
namespace {

void list_values(Json& parent, std::vector<Json*>& values) {
  values.push_back(&parent);
  if (!parent.is_structured()) return;
  for (Json& child : parent) list_values(child, values);
}

}  // namespace

std::optional<std::string> mutate_json(std::string_view text, unsigned seed) {
  static const Json kEdges =
      Json::parse(R"([null, true, false, "", " ", "../x", "\u0000", "é", [], {},
      [[]], [0], [0, 0], -1, 0, 1, 2, 3, 0.5, -0.0, 1e-320, 1e30, 1e308, 65536, 2147483647,
      2147483648, 4294967296, 4611686018427387904, 9223372036854775807, -9223372036854775808,
      18446744073709551615])");
  if (!text.starts_with('{')) return std::nullopt;
  Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return std::nullopt;
  std::vector<Json*> values;
  list_values(root, values);
  std::minstd_rand random(seed);
  Json& chosen = *values[random() % values.size()];
  const Json other = *values[random() % values.size()];
  if (!chosen.is_structured() || chosen.empty() || random() % 4 == 0) {
    chosen = random() % 4 == 0 ? other : kEdges[random() % kEdges.size()];
    return dump_json(root);
  }
  const auto child = std::next(chosen.begin(), static_cast<int>(random() % chosen.size()));
  if (chosen.is_array() && random() % 2 == 0) {
    chosen.push_back(random() % 2 == 0 ? other : *child);
  } else {
    chosen.erase(child);
  }
  return dump_json(root);
}

}  // namespace hone::fuzz
