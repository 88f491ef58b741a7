#pragma once

#include <memory>

#include "hone/backends/xla/module.h"
#include "hone/backends/xla/topology.h"

namespace hone::backends::xla {

using Buffer = std::shared_ptr<PJRT_Buffer>;
using Buffers = std::vector<Buffer>;  // One for each of this host's devices.
using Executable = std::shared_ptr<PJRT_LoadedExecutable>;

// A plug-in's devices, which stay open as long as the process.
class Client {
 public:
  // XLA's plug-in for CPUs makes `cpu_devices()`; any other has those of the hosts.
  Client(const Plugin& plugin, const Request& request, const std::function<int()>& cpu_devices);
  // Has no devices, and serves only for memory_needed_by().
  Client(const Plugin& plugin, const config::Accelerators& absent);

  const Topology& topology() const { return topology_; }
  // Where in it this host's devices are, in order.
  const std::vector<int>& own_places() const { return own_places_; }
  bool has_other_hosts() const { return hosts_->count > 1; }
  const std::string& platform() const { return platform_; }
  // Differs between any two whose executables differ.
  std::string identity() const;
  std::optional<int64_t> memory_limit() const;

  // `values` is contiguous, and may change after the call. `device` counts among this host's.
  Buffer upload(const Tensor& values, size_t device) const;
  // Waits for the buffer, and fills a contiguous tensor of its type and shape.
  void download(const Buffer& buffer, const Tensor& out) const;

  // A StableHLO module, which Shardy divides among all the devices.
  Executable compile(std::string text) const;
  std::string serialize(const Executable& executable) const;
  Executable deserialize(const std::string& bytes) const;

  // On each device, in bytes.
  struct Memory {
    int64_t temporary;
    int64_t total;  // With its code, its arguments and its results.
  };
  Memory memory_needed_by(std::string text) const;

  // Queues it, and then waits only for the program before. A TPU refuses to run it if the other
  // hosts give another `launch_id`.
  std::vector<Buffers> run(const Executable& executable, std::span<const Buffers* const> arguments,
                           size_t results, int launch_id);
  void wait_for_programs();

 private:
  void create(std::span<const Option> options);
  void find_devices();
  void await(PJRT_Event* event) const;
  std::shared_ptr<PJRT_Executable> unloaded(const Executable& executable) const;
  Buffer own(PJRT_Buffer* buffer) const;
  Executable own(PJRT_LoadedExecutable* executable) const;
  std::shared_ptr<PJRT_Executable> own(PJRT_Executable* executable) const;

  Plugin plugin_;
  std::shared_ptr<Hosts> hosts_ = std::make_shared<Hosts>();  // The plug-in has its address.
  PJRT_Client* client_ = nullptr;
  PJRT_TopologyDescription* absent_ = nullptr;
  std::string platform_ = "tpu";
  Topology topology_;
  std::vector<PJRT_Device*> devices_;
  std::vector<int> own_places_;
  std::vector<PJRT_Event*> running_;
};

}  // namespace hone::backends::xla
