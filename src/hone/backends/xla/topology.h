#pragma once

#include "hone/backends/xla/plugin.h"
#include "hone/config/accelerators.h"

namespace hone::backends::xla {

// The devices of all hosts, in the mesh's order: a slice after another, and neighbours together.
struct Topology {
  Topology() = default;
  Topology(const Plugin& plugin, std::span<PJRT_DeviceDescription* const> devices);

  // A CompileOptionsProto: one replica, whose partitions are these devices.
  std::string compile_options() const;

  std::vector<int> ids;
  std::string kind;
  int slices = 1;
};

// What libtpu needs to know of a slice beside its name.
std::vector<Option> topology_options(const config::Accelerators& tpus);

}  // namespace hone::backends::xla
