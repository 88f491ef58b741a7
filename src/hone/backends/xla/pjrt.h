#pragma once

#include <pjrt_c_api.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/ops/tensor.h"

// All that hone asks of the PJRT C API. A failure of the plug-in is an Error with its message.
namespace hone::backends::xla {

using Buffer = std::shared_ptr<PJRT_Buffer>;
using Buffers = std::vector<Buffer>;  // One for each device.
using Executable = std::shared_ptr<PJRT_LoadedExecutable>;

// A plug-in and its devices. Neither is ever unloaded.
class Client {
 public:
  // XLA's plug-in for CPUs makes `wanted_devices`; any other has those of the machine. A file that
  // is no plug-in, or is too old, is an InputError.
  Client(const std::string& plugin, int wanted_devices);

  int devices() const { return static_cast<int>(devices_.size()); }
  std::string platform() const;  // cpu, cuda, tpu
  std::string version() const;
  std::string device_kind() const;
  // The bytes that each device has for programs. Devices that share the host's memory state none.
  std::optional<int64_t> memory_limit() const;

  // `values` is contiguous, and may change after the call.
  Buffer upload(const Tensor& values, int device) const;
  // Waits for the buffer, and fills a contiguous tensor of its type and shape.
  void download(const Buffer& buffer, const Tensor& out) const;

  // A StableHLO module, which Shardy divides among all the devices.
  Executable compile(std::string text) const;
  std::string serialize(const Executable& executable) const;
  Executable deserialize(const std::string& bytes) const;
  // On each device, in bytes: the memory that it needs while it runs, and that of its results which
  // take over no argument's.
  struct Memory {
    int64_t temporary, results;
  };
  Memory memory_of(const Executable& executable) const;
  // Returns at once, unless the program before is still running.
  std::vector<Buffers> run(const Executable& executable, std::span<const Buffers* const> arguments,
                           size_t results);

 private:
  void await(PJRT_Event* event) const;
  std::shared_ptr<PJRT_Executable> unloaded(const Executable& executable) const;
  Buffer own(PJRT_Buffer* buffer) const;
  Executable own(PJRT_LoadedExecutable* executable) const;

  const PJRT_Api* api_;
  PJRT_Client* client_ = nullptr;
  std::vector<PJRT_Device*> devices_;
  std::vector<PJRT_Event*> running_;
};

}  // namespace hone::backends::xla
