#include "hone/base/python_command.h"

namespace hone {
namespace {

// Python's own option for the path, -P, needs 3.11.
constexpr const char* kBootstrap = R"(
import sys
sys.path[:] = filter(None, sys.path)
shared = sys.modules["hone_worker"] = type(sys)("hone_worker")
exec(sys.argv.pop(1), vars(shared))
exec(sys.argv.pop(1))
)";

constexpr const char* kSharedModule =
#include "hone/base/hone_worker.py.inc"
    ;

}  // namespace

std::vector<std::string> python_command(const std::string& python, std::string_view script) {
  return {python, "-u", "-B", "-c", kBootstrap, kSharedModule, std::string(script)};
}

}  // namespace hone
