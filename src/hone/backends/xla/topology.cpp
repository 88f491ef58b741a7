#include "hone/backends/xla/topology.h"

#include <algorithm>
#include <set>

namespace hone::backends::xla {
namespace {

// TPUs state all of these, and other devices only some.
struct Location {
  int64_t slice = 0;
  std::vector<int64_t> coordinates;  // z, y, x
  int64_t core = 0;
  int id = 0;

  auto operator<=>(const Location&) const = default;
};

Location locate(const Plugin& plugin, PJRT_DeviceDescription* device) {
  Location location{
      .id = plugin.call(&PJRT_Api::PJRT_DeviceDescription_Id, {.device_description = device}).id};
  const auto found =
      plugin.call(&PJRT_Api::PJRT_DeviceDescription_Attributes, {.device_description = device});
  for (const PJRT_NamedValue& value : std::span(found.attributes, found.num_attributes)) {
    const std::string_view name(value.name, value.name_size);
    if (value.type == PJRT_NamedValue_kInt64List && name == "coords") {
      const std::span list(value.int64_array_value, value.value_size);
      location.coordinates.assign(list.rbegin(), list.rend());
    }
    if (value.type != PJRT_NamedValue_kInt64) continue;
    if (name == "slice_index") location.slice = value.int64_value;
    if (name == "core_on_chip") location.core = value.int64_value;
  }
  return location;
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

std::string field(uint64_t number, int64_t value) { return varint(number << 3) + varint(value); }

std::string field(uint64_t number, const std::string& message) {
  return varint(number << 3 | 2) + varint(message.size()) + message;
}

}  // namespace

Topology::Topology(const Plugin& plugin, std::span<PJRT_DeviceDescription* const> devices) {
  std::set<Location> locations;
  for (PJRT_DeviceDescription* device : devices) locations.insert(locate(plugin, device));
  std::set<int64_t> seen;
  for (const Location& location : locations) {
    ids.push_back(location.id);
    seen.insert(location.slice);
  }
  slices = static_cast<int>(seen.size());
  const auto name =
      plugin.call(&PJRT_Api::PJRT_DeviceDescription_Kind, {.device_description = devices[0]});
  kind.assign(name.device_kind, name.device_kind_size);
}

std::string Topology::compile_options() const {
  const int64_t count = std::ssize(ids);
  std::string assignment = field(1, 1) + field(2, count);
  for (const int id : ids) assignment += field(3, field(1, id));
  const std::string ordinal_and_counts = field(1, -1) + field(4, 1) + field(5, count);
  const std::string spmd_and_shardy = count > 1 ? field(6, 1) + field(19, 1) : "";
  return field(3, ordinal_and_counts + field(9, assignment) + spmd_and_shardy);
}

// The values are those that MaxText gives for each slice.
std::vector<Option> topology_options(const config::Accelerators& tpus) {
  constexpr int64_t kCubeSide = 4;
  constexpr int64_t kFlatPodSide = 16;
  const bool is_flat = tpus.sides.size() == 2;
  std::vector<int64_t> wraps(3);
  for (size_t axis = 0; axis < tpus.sides.size(); ++axis) {
    wraps[axis] =
        is_flat ? tpus.sides[axis] == kFlatPodSide : std::ranges::min(tpus.sides) >= kCubeSide;
  }
  const int64_t host_side = std::ranges::max(tpus.sides) > 1 ? 2 : 1;
  const bool joins_cores = tpus.topology.starts_with("v4:") || tpus.topology.starts_with("v5:");
  return {{"chip_config_name", joins_cores ? "megacore" : "default"},
          {"chips_per_host_bounds", std::vector<int64_t>{host_side, host_side, 1}},
          {"num_slices", tpus.slices},
          {"wrap", wraps}};
}

}  // namespace hone::backends::xla
