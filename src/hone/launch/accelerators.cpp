#include "hone/launch/accelerators.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/keys.h"
#include "hone/config/node.h"
#include "hone/launch/machines.h"

namespace hone::launch {
namespace {

// From Google Cloud's TPU pages and NVIDIA's data sheets. Rates are in one direction, which is
// half of what those give for NVLink and ICI.
struct Chip {
  std::string_view name;
  std::string_view in_machines;  // A TPU's generation, or a GPU's label.
  std::string_view kind;
  double teraflops;
  int64_t gigabytes;
  int64_t linked;
  double link_gigabytes;
  double network_gigabytes;
};

constexpr std::array<Chip, 13> kChips = {{
    {"v4", "v4", "TPU v4", 275, 32, 4096, 300, 6.25},
    {"v5e", "v5litepod", "TPU v5e", 197, 16, 256, 200, 3.125},
    {"v5p", "v5p", "TPU v5p", 459, 95, 8960, 600, 6.25},
    {"v6e", "v6e", "TPU v6e", 918, 32, 256, 400, 12.5},
    {"tpu7x", "tpu7x", "TPU7x", 2307, 192, 9216, 600, 12.5},
    {"l4", "nvidia-l4", "L4", 121, 24, 8, 32, 1.5},
    {"a100", "nvidia-tesla-a100", "A100 40GB", 312, 40, 8, 300, 1.5},
    {"a100-80gb", "nvidia-a100-80gb", "A100 80GB", 312, 80, 8, 300, 25},
    {"h100", "nvidia-h100-80gb", "H100 SXM", 989, 80, 8, 450, 50},
    {"h100-mega", "nvidia-h100-mega-80gb", "H100 SXM", 989, 80, 8, 450, 25},
    {"h200", "nvidia-h200-141gb", "H200", 989, 141, 8, 450, 50},
    {"b200", "nvidia-b200", "B200", 2250, 180, 8, 900, 50},
    {"gb200", "nvidia-gb200", "GB200", 2500, 186, 72, 900, 50},
}};
constexpr int64_t kMostDevices = 1 << 16;

[[noreturn]] void refuse_accelerators(const std::string& name) {
  std::vector<std::string> names;
  names.reserve(kChips.size());
  for (const Chip& chip : kChips) names.emplace_back(chip.name);
  throw InputError(
      "--on: `{:.60}` names no accelerators; write a slice such as v6e-256, or KIND:COUNT such as "
      "h100:8, with at most {} of {}",
      name, kMostDevices, config::either(names));
}

}  // namespace

config::Accelerators find_accelerators(const std::string& name) {
  const config::Names parts = config::split(lowercase(name), ":");
  if (parts.empty() || parts.size() > 2) refuse_accelerators(name);
  const int64_t times =
      parts.size() == 1 ? 1 : config::string_node(parts[1]).to_integer().value_or(0);
  if (times < 1 || times > kMostDevices) refuse_accelerators(name);
  const Chip* chip = std::ranges::find(kChips, parts[0], &Chip::name);
  Machine machine{.devices = 1};
  if (chip == kChips.end()) {
    const bool is_like_one = std::ranges::any_of(kChips, [&](const Chip& known) {
      return parts[0].starts_with(known.name) || parts[0].starts_with(known.in_machines);
    });
    if (!is_like_one) refuse_accelerators(name);
    machine = find_machine(parts[0], "");
    chip = std::ranges::find(kChips, machine.is_tpu() ? machine.generation : machine.accelerator,
                             &Chip::in_machines);
    if (chip == kChips.end()) refuse_accelerators(name);
  }
  const int64_t halves = devices_per_chip(chip->in_machines);
  const int64_t each = machine.hosts * machine.devices * halves;
  if (each * times > kMostDevices) refuse_accelerators(name);
  config::Accelerators found{.name = name,
                             .kind = fmt::format("{}{}", chip->kind, halves > 1 ? " chiplet" : ""),
                             .count = each * times,
                             .is_tpu = chip->kind.starts_with("TPU"),
                             .peak_flops = chip->teraflops * 1e12 / halves,
                             .memory = (chip->gigabytes << 30) / halves,
                             .linked = machine.is_tpu() ? each : chip->linked * halves,
                             .link_rate = chip->link_gigabytes * 1e9 / halves,
                             .network_rate = chip->network_gigabytes * 1e9 / halves};
  if (!machine.is_tpu()) return found;
  found.slices = times;
  found.topology = fmt::format("{}:{}", chip->name == "v5p" ? "v5" : chip->name, machine.topology);
  for (const std::string& side : config::split(machine.topology, "x"))
    found.sides.push_back(std::stoll(side));
  return found;
}

}  // namespace hone::launch
