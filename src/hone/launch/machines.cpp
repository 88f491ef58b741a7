#include "hone/launch/machines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/node.h"
#include "hone/launch/quantities.h"

namespace hone::launch {
namespace {

using config::Names;
using Shape = std::vector<int64_t>;

struct Generation {
  std::string_view name;
  std::string_view type_prefix;
  std::string_view label;
  std::string_view pathways;
  std::string_view runtime;
  int64_t counted;  // What a chip adds to a name's number: some names count cores.
  int64_t cubes;    // Blocks of 4x4x4 chips in the largest slice; 0 where slices are flat.
  bool has_lone_chip;
};

constexpr std::array<Generation, 5> kGenerations = {{
    {"v4", "ct4p-hightpu-", "tpu-v4-podslice", "tpuv4", "tpu-ubuntu2204-base", 2, 64, false},
    {"v5litepod", "ct5lp-hightpu-", "tpu-v5-lite-podslice", "tpuv5e", "v2-alpha-tpuv5-lite", 1, 0,
     true},
    {"v5p", "ct5p-hightpu-", "tpu-v5p-slice", "tpuv5", "v2-alpha-tpuv5", 2, 140, false},
    {"v6e", "ct6e-standard-", "tpu-v6e-slice", "tpuv6e", "v2-alpha-tpuv6e", 1, 0, true},
    {"tpu7x", "tpu7x-standard-", "tpu7x", "tpu7x", "", 2, 144, true},
}};

struct GpuMachine {
  std::string_view name;
  std::string_view type;
  std::string_view label;
  int64_t gpus;
};

// Those of gcluster and xpk, with GKE's labels.
constexpr auto kGpuMachines = std::to_array<GpuMachine>({
    {"l4-1", "g2-standard-12", "nvidia-l4", 1},
    {"l4-2", "g2-standard-24", "nvidia-l4", 2},
    {"l4-4", "g2-standard-48", "nvidia-l4", 4},
    {"l4-8", "g2-standard-96", "nvidia-l4", 8},
    {"l4-1", "g2-standard-4", "nvidia-l4", 1},
    {"l4-1", "g2-standard-8", "nvidia-l4", 1},
    {"l4-1", "g2-standard-16", "nvidia-l4", 1},
    {"l4-1", "g2-standard-32", "nvidia-l4", 1},
    {"rtx-6000-1", "g4-standard-48", "nvidia-rtx-pro-6000", 1},
    {"rtx-6000-2", "g4-standard-96", "nvidia-rtx-pro-6000", 2},
    {"rtx-6000-4", "g4-standard-192", "nvidia-rtx-pro-6000", 4},
    {"rtx-6000-8", "g4-standard-384", "nvidia-rtx-pro-6000", 8},
    {"rtx-6000-1/2", "g4-standard-24", "nvidia-rtx-pro-6000", 1},
    {"rtx-6000-1/4", "g4-standard-12", "nvidia-rtx-pro-6000", 1},
    {"rtx-6000-1/8", "g4-standard-6", "nvidia-rtx-pro-6000", 1},
    {"a100-40gb-1", "a2-highgpu-1g", "nvidia-tesla-a100", 1},
    {"a100-40gb-2", "a2-highgpu-2g", "nvidia-tesla-a100", 2},
    {"a100-40gb-4", "a2-highgpu-4g", "nvidia-tesla-a100", 4},
    {"a100-40gb-8", "a2-highgpu-8g", "nvidia-tesla-a100", 8},
    {"a100-40gb-16", "a2-megagpu-16g", "nvidia-tesla-a100", 16},
    {"a100-80gb-1", "a2-ultragpu-1g", "nvidia-a100-80gb", 1},
    {"a100-80gb-2", "a2-ultragpu-2g", "nvidia-a100-80gb", 2},
    {"a100-80gb-4", "a2-ultragpu-4g", "nvidia-a100-80gb", 4},
    {"a100-80gb-8", "a2-ultragpu-8g", "nvidia-a100-80gb", 8},
    {"h100-80gb-1", "a3-highgpu-1g", "nvidia-h100-80gb", 1},
    {"h100-80gb-2", "a3-highgpu-2g", "nvidia-h100-80gb", 2},
    {"h100-80gb-4", "a3-highgpu-4g", "nvidia-h100-80gb", 4},
    {"h100-80gb-8", "a3-highgpu-8g", "nvidia-h100-80gb", 8},
    {"h100-mega-80gb-8", "a3-megagpu-8g", "nvidia-h100-mega-80gb", 8},
    {"h200-141gb-8", "a3-ultragpu-8g", "nvidia-h200-141gb", 8},
    {"b200-8", "a4-highgpu-8g", "nvidia-b200", 8},
    {"gb200-4", "a4x-highgpu-4g", "nvidia-gb200", 4},
    {"gb200-4-nolssd", "a4x-highgpu-4g-nolssd", "nvidia-gb200", 4},
});

int64_t chips_in(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string text_of(const Shape& shape) { return fmt::to_string(fmt::join(shape, "x")); }

// The slices that hosts of so many chips form: the smallest first, and among equals the most
// compact, which is the one that a short name means.
std::vector<Shape> shapes_of(const Generation& generation, int64_t chips_per_host) {
  const bool is_flat = generation.cubes == 0;
  if (chips_per_host == 1 && generation.has_lone_chip) return {Shape(is_flat ? 2 : 3, 1)};
  if (chips_per_host == 8 && is_flat) return {{2, 4}};
  if (chips_per_host != 4) return {};
  if (is_flat) return {{2, 2}, {2, 4}, {4, 4}, {4, 8}, {8, 8}, {8, 16}, {16, 16}};
  constexpr int64_t kLongestSide = 64;  // In cubes.
  std::vector<Shape> shapes = {{2, 2, 1}, {2, 2, 2}, {2, 2, 4}, {2, 4, 4}};
  for (int64_t x = 1; x * x * x <= generation.cubes; ++x) {
    for (int64_t y = x; x * y * y <= generation.cubes; ++y) {
      for (int64_t z = y; x * y * z <= generation.cubes && z <= kLongestSide; ++z) {
        shapes.push_back({4 * x, 4 * y, 4 * z});
      }
    }
  }
  std::ranges::sort(shapes, {}, [](const Shape& shape) {
    return std::pair(chips_in(shape), shape[0] + shape[1] + shape[2]);
  });
  return shapes;
}

std::string some_of(const Names& words) {
  constexpr size_t kShown = 16;
  if (words.size() <= kShown) return fmt::to_string(fmt::join(words, ", "));
  return fmt::format("{} and so on up to {}",
                     fmt::join(words.begin(), words.begin() + kShown, ", "), words.back());
}

Machine slice_of(const Generation& generation, int64_t chips_per_host, const std::string& name,
                 const std::vector<Shape>& shapes, const std::string& topology) {
  const auto shape =
      topology.empty() ? shapes.begin() : std::ranges::find(shapes, topology, text_of);
  const int64_t smallest = chips_in(shapes.front());
  if (shape == shapes.end() || (topology.empty() && smallest != chips_in(shapes.back()))) {
    Names known;
    std::ranges::transform(shapes, std::back_inserter(known), text_of);
    throw InputError("{} {}; set the topology to {}", name,
                     topology.empty() ? "forms slices of several sizes"
                                      : fmt::format("has no topology {:.40}", topology),
                     some_of(known));
  }
  const int64_t chips = chips_in(*shape);
  const std::vector<Shape> all = shapes_of(generation, chips_per_host);
  return {.kind = Machine::Kind::kTpu,
          .name = fmt::format("{}-{}", generation.name, chips * generation.counted),
          .type = fmt::format("{}{}t", generation.type_prefix, chips_per_host),
          .accelerator = std::string(generation.label),
          .hosts = chips / chips_per_host,
          .devices = chips_per_host,
          .generation = std::string(generation.name),
          .topology = text_of(*shape),
          .is_usual_topology = *shape == *std::ranges::find(all, chips, chips_in),
          .pathways_type = fmt::format("{}:{}", generation.pathways, text_of(*shape)),
          .runtime = std::string(generation.runtime)};
}

// `size` is what follows the generation in v6e-16 or v6e-4x4, or nothing.
Machine slice_named(const Generation& generation, const std::string& name, const std::string& size,
                    const std::string& topology) {
  Names known;
  for (const int64_t chips_per_host : {1, 4}) {
    std::vector<Shape> matches;
    for (const Shape& shape : shapes_of(generation, chips_per_host)) {
      const std::string number = std::to_string(chips_in(shape) * generation.counted);
      const std::string text = text_of(shape);
      known.push_back(fmt::format("{}-{}", generation.name, number));
      if (size == number || size == text || (size.empty() && text == topology)) {
        matches.push_back(shape);
      }
    }
    if (!matches.empty()) return slice_of(generation, chips_per_host, name, matches, topology);
  }
  known.erase(std::ranges::unique(known).begin(), known.end());
  throw InputError("there is no {:.40}; use {}", name, some_of(known));
}

std::optional<Machine> find_tpu(const std::string& name, const std::string& topology) {
  const std::string head = name.substr(0, name.find('-'));
  const std::string size = name.substr(std::min(head.size() + 1, name.size()));
  // These two exist only as TPU VMs, with eight cores on a host.
  if (const int64_t cores = parse_count(size).value_or(0);
      (head == "v2" || head == "v3") && cores > 0 && cores % 8 == 0 && topology.empty()) {
    return Machine{.kind = Machine::Kind::kTpu,
                   .name = name,
                   .hosts = cores / 8,
                   .devices = 4,
                   .generation = head,
                   .runtime = "tpu-vm-base"};
  }
  for (const Generation& generation : kGenerations) {
    for (const int64_t chips_per_host : {1, 4, 8}) {
      if (name != fmt::format("{}{}t", generation.type_prefix, chips_per_host)) continue;
      const auto shapes = shapes_of(generation, chips_per_host);
      if (!shapes.empty()) return slice_of(generation, chips_per_host, name, shapes, topology);
    }
    if (name == generation.label) return slice_named(generation, name, "", topology);
    if (generation.name == (head == "v5e" ? "v5litepod" : head)) {
      return slice_named(generation, name, size, topology);
    }
  }
  return std::nullopt;
}

std::optional<Machine> find_gpu(const std::string& name) {
  for (const GpuMachine& row : kGpuMachines) {
    if (name != row.name && name != row.type) continue;
    return Machine{.kind = Machine::Kind::kGpu,
                   .name = std::string(row.name),
                   .type = std::string(row.type),
                   .accelerator = std::string(row.label),
                   .devices = row.gpus,
                   .has_gpudirect = row.type.starts_with("a3") || row.type.starts_with("a4")};
  }
  if (!name.starts_with("nvidia-")) return std::nullopt;
  return Machine{.kind = Machine::Kind::kGpu, .name = name, .accelerator = name, .devices = 1};
}

// n2-standard-32, or as xpk writes four of them, n2-standard-32-4.
std::optional<Machine> find_cpu(const std::string& name) {
  constexpr std::array kClasses = {"standard", "highcpu", "highmem", "megamem", "ultramem"};
  const Names parts = config::split(name, "-");
  if (parts.size() < 3 || parts.size() > 4 || std::ranges::count(kClasses, parts[1]) == 0) {
    return std::nullopt;
  }
  // Google's families with accelerators start with a, g or ct.
  if (parts[0].starts_with("ct") ||
      std::string_view("cehmntxz").find(parts[0][0]) == std::string_view::npos)
    return std::nullopt;
  const int64_t cores = parse_count(parts[2]).value_or(0);
  const int64_t hosts = parts.size() == 4 ? parse_count(parts[3]).value_or(0) : 1;
  if (cores == 0 || hosts == 0) return std::nullopt;
  const std::string type = fmt::format("{}-{}-{}", parts[0], parts[1], cores);
  return Machine{
      .kind = Machine::Kind::kCpu, .name = type, .type = type, .hosts = hosts, .cores = cores};
}

}  // namespace

config::Named<std::string> Machine::node_labels() const {
  switch (kind) {
    case Kind::kTpu:
      return {{"cloud.google.com/gke-tpu-accelerator", accelerator},
              {"cloud.google.com/gke-tpu-topology", topology}};
    case Kind::kGpu:
      // Only its type tells a part of a GPU from a whole one.
      if (name.find('/') != std::string::npos) return {{"node.kubernetes.io/instance-type", type}};
      return {{"cloud.google.com/gke-accelerator", accelerator}};
    case Kind::kCpu:
      return {{"node.kubernetes.io/instance-type", type}};
    case Kind::kAny:
      break;
  }
  return {};
}

Machine find_compute_type(const std::string& name, const std::string& topology) {
  const Names parts = config::split(lowercase(name), "-");
  const auto* generation = std::ranges::find(
      kGenerations, parts[0] == "v5e" ? "v5litepod" : parts[0], &Generation::name);
  const int64_t chips = parts.size() == 2 ? parse_count(parts[1]).value_or(0) : 0;
  if (generation == kGenerations.end() || chips == 0 || chips > 1'000'000 ||
      parts == Names{"v4", "8"})
    return find_machine(name, topology);
  if (chips == 8 && generation->cubes == 0)
    return find_machine(fmt::format("{}8t", generation->type_prefix), topology);
  return find_machine(fmt::format("{}-{}", generation->name, chips * generation->counted),
                      topology);
}

Machine find_machine(const std::string& name, const std::string& topology) {
  const std::string plain = lowercase(name);
  if (auto tpu = find_tpu(plain, lowercase(topology))) return *tpu;
  auto other = find_gpu(plain);
  if (!other) other = find_cpu(plain);
  if (other && topology.empty()) return *other;
  if (other) throw InputError("{} is no TPU; remove the topology", name);
  Names known;
  for (const Generation& row : kGenerations) known.push_back(std::string(row.type_prefix) + "4t");
  for (const GpuMachine& row : kGpuMachines) {
    known.insert(known.end(), {std::string(row.name), std::string(row.type)});
  }
  const auto near = nearest(plain, known);
  throw InputError("unknown machine `{:.60}`; {}", name,
                   near ? fmt::format("did you mean `{}`?", *near)
                        : "name one like v6e-16, h100-80gb-8 or n2-standard-32, or else set cpus, "
                          "gpus and kubernetes.node_selector");
}

}  // namespace hone::launch
