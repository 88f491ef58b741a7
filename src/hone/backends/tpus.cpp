#include "hone/backends/tpus.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/base/os/tpu_chips.h"
#include "hone/base/python_command.h"
#include "hone/base/strings.h"
#include "hone/base/worker.h"

namespace hone::backends {
namespace {

// It imports nothing of the package.
constexpr const char* kFindLibtpu = R"(
import importlib.util, json, os
os.read(3, 1)
package = importlib.util.find_spec("libtpu")
folder = package and package.submodule_search_locations
os.write(3, json.dumps(os.path.join(folder[0], "libtpu.so") if folder else None).encode() + b"\n")
)";

std::string libtpu_of_wheel() {
  constexpr double kSeconds = 60;
  std::string cause = "python3 has no package libtpu";
  try {
    const Json path = Json::parse(Worker(python_command("python3", kFindLibtpu)).ask("", kSeconds));
    if (path.is_string()) return path;
  } catch (const InputError& error) {
    cause = error.what();
  }
  throw InputError(
      "device: TPUs need libtpu, but {}; run `pip install libtpu`, set TPU_LIBRARY_PATH to "
      "libtpu.so, or use device=cpu",
      cause);
}

}  // namespace

// The settings are JAX's, without its telemetry.
std::string prepare_libtpu() {
  // Elsewhere than on a TPU VM, asking the metadata server may hang.
  if (find_tpu_chips().count == 0) setenv("TPU_SKIP_MDS_QUERY", "1", /*replace=*/1);
  setenv("GRPC_VERBOSITY", "ERROR", /*replace=*/0);
  const std::string barrier = "--xla_tpu_use_enhanced_launch_barrier";
  if (const std::string flags = environment("LIBTPU_INIT_ARGS").value_or("");
      flags.find(barrier) == std::string::npos) {
    setenv("LIBTPU_INIT_ARGS", fmt::format("{} {}=true", flags, barrier).c_str(), /*replace=*/1);
  }
  const auto named = environment("TPU_LIBRARY_PATH");
  return named ? *named : libtpu_of_wheel();
}

}  // namespace hone::backends
