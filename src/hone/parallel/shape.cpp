#include "hone/parallel/shape.h"

#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "hone/base/error.h"

namespace hone::parallel {

std::string Shape::text() const {
  std::vector<std::string> axes;
  for (const auto& [axis, count] : {std::pair{"dp", dp}, {"fsdp", fsdp}, {"ep", ep}, {"tp", tp}}) {
    if (count != 1) axes.push_back(fmt::format("{}: {}", axis, count));
  }
  return axes.empty() ? "{dp: 1}" : fmt::format("{{{}}}", fmt::join(axes, ", "));
}

std::string shapes_of_size(int size, const std::function<bool(int)>& suits) {
  constexpr int kUsefulTp = 8;
  config::Names shapes = {Shape{.dp = size}.text()};
  for (int tp = 1; size > 1 && tp <= kUsefulTp; ++tp) {
    if (size % tp == 0 && (!suits || suits(tp)))
      shapes.push_back(Shape{.fsdp = size / tp, .tp = tp}.text());
  }
  return fmt::format("{}", fmt::join(shapes, " or "));
}

Shape resolve(const config::Mesh& mesh, const Hosts& hosts, int devices_per_host) {
  constexpr int64_t kMostProcesses = 1 << 16;
  std::array sizes = {mesh.dp, mesh.fsdp, mesh.ep, mesh.tp};
  const int64_t stated = mesh.size();
  if (stated > kMostProcesses) {
    throw InputError("mesh: {} processes are above the limit; use at most {}", stated,
                     kMostProcesses);
  }
  const int64_t present =
      int64_t{hosts.count} * (hosts.are_single_processes ? 1 : devices_per_host);
  const int64_t rest = present / std::gcd(present, stated);
  if (rest > 1 && std::ranges::count(sizes, config::Mesh::kRest) > 1) {
    throw InputError("mesh: more than one axis is -1; give all but one a number");
  }
  std::ranges::replace(sizes, config::Mesh::kRest, rest);
  const Shape shape{static_cast<int>(sizes[0]), static_cast<int>(sizes[1]),
                    static_cast<int>(sizes[2]), static_cast<int>(sizes[3])};
  if (hosts.are_single_processes ? shape.size() == hosts.count : shape.size() % hosts.count == 0) {
    return shape;
  }
  throw InputError("mesh: {} has {} {}, but {} says that {} were started; use {}{}", shape.text(),
                   shape.size(), shape.size() == 1 ? "process" : "processes", hosts.launcher,
                   hosts.count, shapes_of_size(hosts.count),
                   hosts.are_single_processes ? "" : ", or a multiple");
}

}  // namespace hone::parallel
