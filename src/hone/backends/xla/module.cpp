#include "hone/backends/xla/module.h"

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/lowerings/lowering.h"
#include "hone/base/log.h"

namespace hone::backends::xla {
namespace {

// Of the plug-in for CPUs, which makes as many as it is asked for.
int stated_devices(const config::Mesh& mesh) {
  constexpr int64_t kMost = 1024;
  const int64_t stated = mesh.size();
  if (stated > kMost) {
    throw InputError("mesh: {} XLA devices on a CPU are above the limit; use at most {}", stated,
                     kMost);
  }
  return static_cast<int>(stated);
}

DeviceMesh mesh_on(const Topology& topology, const config::Mesh& wanted) {
  const config::Mesh mesh = wanted.filling(std::ssize(topology.ids), topology.slices);
  return {{static_cast<int>(mesh.dp), static_cast<int>(mesh.fsdp), static_cast<int>(mesh.ep),
           static_cast<int>(mesh.tp)}};
}

Client open_client(const Request& request) {
  try {
    const Plugin plugin(request.plugin);
    if (request.absent) return {plugin, *request.absent};
    return {plugin, request, [&] { return stated_devices(request.mesh); }};
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("device: {}; {}", error.what(),
                     request.is_libtpu
                         ? "check that this machine has TPUs which no other program is using"
                         : "name the .so file of a PJRT plug-in that runs on this machine");
  }
}

}  // namespace

const ops::Backend* hone_open_xla(const Request& request) {
  if (Runtime::find() == nullptr) {
    Client client = open_client(request);
    const DeviceMesh mesh = mesh_on(client.topology(), request.mesh);
    if (const int slices = client.topology().slices; mesh.size(kDp) % slices != 0) {
      log::warn(
          "mesh: fsdp, ep or tp crosses the slow network between the slices; with dp: {0}, or a "
          "multiple of {0}, only gradients do",
          slices);
    }
    Runtime::start(std::move(client), mesh);
    register_device();
  }
  Runtime& runtime = Runtime::get();
  if (mesh_on(runtime.client().topology(), request.mesh).sizes != runtime.mesh().sizes)
    throw InputError("mesh: XLA keeps its first mesh for the life of a process; start another");
  static const Xla backend(runtime);
  return &backend;
}

void hone_describe_xla(Devices& devices) {
  const Client& client = Runtime::get().client();
  const auto [dp, fsdp, ep, tp] = Runtime::get().mesh().sizes;
  devices = {client.platform(), client.topology().kind, {dp, fsdp, ep, tp}, client.memory_limit()};
}

void hone_compile_xla(const DryRun& work, std::vector<CompiledProgram>& programs) {
  programs = Runtime::get().compile_only(work);
}

}  // namespace hone::backends::xla
