#pragma once

#include "hone/base/json.h"
#include "hone/config/mesh.h"
#include "hone/ops/backend.h"

// The way into hone-xla.so, which alone knows PJRT.
namespace hone::backends::xla {

// Bytes are the compiler's figures, for each device.
struct CompiledProgram {
  std::string text;  // StableHLO
  int64_t temporary_bytes = 0;
  int64_t peak_bytes = 0;  // With its results and all arrays that exist while it runs.
};

// Starts the plug-in, once in a process. A bad plug-in, or a mesh that does not suit its devices,
// is an InputError.
extern "C" const ops::Backend* hone_open_xla(const std::string& plugin, const config::Mesh& mesh);
// After that: does work on tensors without values, and gives the programs that would have run.
extern "C" void hone_compile_xla(const std::function<void()>& work,
                                 std::vector<CompiledProgram>& programs);
// Likewise: the bytes of each device, or 0 if the plug-in does not say.
extern "C" int64_t hone_xla_memory_limit();
// The plug-in's platform, and the kind and number of its devices.
extern "C" void hone_describe_xla(const std::string& plugin, Json& description);

}  // namespace hone::backends::xla
