#include "hone/backends/xla/module.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/lowerings/lowering.h"
#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

constexpr int64_t kMostDevices = 1024;

int stated_devices(const config::Mesh& mesh) {
  const int64_t stated = std::abs(mesh.dp * mesh.fsdp * mesh.tp);
  if (stated > kMostDevices)
    throw InputError("mesh: {} XLA devices are above the limit; use at most {}", stated,
                     kMostDevices);
  return static_cast<int>(stated);
}

DeviceMesh mesh_on(const Client& client, const config::Mesh& wanted) {
  DeviceMesh mesh{
      {static_cast<int>(wanted.dp), static_cast<int>(wanted.fsdp), static_cast<int>(wanted.tp)}};
  std::ranges::replace(mesh.sizes, config::Mesh::kRest,
                       std::max(client.devices() / stated_devices(wanted), 1));
  if (mesh.size() == client.devices()) return mesh;
  throw InputError("mesh: it has {0} devices, but XLA has {1} here; use one such as {{fsdp: {1}}}",
                   mesh.size(), client.devices());
}

Client open_plugin(const std::string& plugin, int devices) {
  try {
    return {plugin, devices};
  } catch (const std::runtime_error& error) {
    throw InputError("device: {}; name the .so file of a PJRT plug-in that runs on this machine",
                     error.what());
  }
}

}  // namespace

const ops::Backend* hone_open_xla(const std::string& plugin, const config::Mesh& mesh) {
  if (Runtime::find() == nullptr) {
    Client client = open_plugin(plugin, stated_devices(mesh));
    const DeviceMesh devices = mesh_on(client, mesh);
    Runtime::start(std::move(client), devices);
    register_device();
  }
  Runtime& runtime = Runtime::get();
  if (mesh_on(runtime.client(), mesh).sizes != runtime.mesh().sizes)
    throw InputError("mesh: XLA keeps its first mesh for the life of a process; start another");
  static const Xla backend(runtime);
  return &backend;
}

void hone_compile_xla(const std::function<void()>& work, std::vector<CompiledProgram>& programs) {
  programs = Runtime::get().compile_only(work);
}

int64_t hone_xla_memory_limit() { return Runtime::get().client().memory_limit().value_or(0); }

void hone_describe_xla(const std::string& plugin, Json& description) {
  const Client client = open_plugin(plugin, 1);
  description = {{"plugin", plugin},
                 {"platform", client.platform()},
                 {"kind", client.device_kind()},
                 {"devices", client.devices()}};
}

}  // namespace hone::backends::xla
