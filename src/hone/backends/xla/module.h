#pragma once

#include "hone/base/error.h"
#include "hone/config/accelerators.h"
#include "hone/config/mesh.h"
#include "hone/ops/backend.h"

// The way into hone-xla.so, which alone knows PJRT.
namespace hone::backends::xla {

// The processes, one on each host, whose devices make up the mesh. All run the same programs.
struct Hosts {
  int index = 0;
  int count = 1;
  // A key-value store that they share. Any thread may use it.
  std::function<void(const std::string& key, std::string_view value)> put;
  std::function<std::optional<std::string>(const std::string& key)> find;
  // Does something that may be held up by another host.
  std::function<void(const std::function<void()>&)> wait = [](const auto& work) { work(); };
};

struct Request {
  std::string plugin;
  bool is_libtpu = false;
  config::Mesh mesh;
  Hosts hosts;
  // If set, no device is opened, and programs can only be compiled, for these TPUs.
  std::optional<config::Accelerators> absent;
};

struct Devices {
  std::string platform;  // cpu, cuda, tpu
  std::string kind;
  config::Mesh mesh;              // Without any -1.
  std::optional<int64_t> memory;  // Of each, unless they share the host's.
};

// Bytes are the compiler's figures, for each device.
struct CompiledProgram {
  std::string text;  // StableHLO
  int64_t temporary_bytes = 0;
  int64_t peak_bytes = 0;  // With its results and all arrays that exist while it runs.
};

// A TPU's compiler throws it too, for a program that could not run.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// Starts the plug-in, once in a process. A bad plug-in, or a mesh that does not suit its devices,
// is an InputError.
extern "C" const ops::Backend* hone_open_xla(const Request& request);
// After that: what it has found.
extern "C" void hone_describe_xla(Devices& devices);
// Likewise: does some work on tensors without values, and gives the programs that would have run
// after it has called its argument.
using DryRun = std::function<void(const std::function<void()>& begin)>;
extern "C" void hone_compile_xla(const DryRun& work, std::vector<CompiledProgram>& programs);

}  // namespace hone::backends::xla
