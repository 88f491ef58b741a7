#include "hone/config/mesh.h"

#include <algorithm>

#include "hone/base/error.h"

namespace hone::config {

Mesh Mesh::filling(int64_t devices, int64_t slices) const {
  Mesh mesh = *this;
  if (size() == 1 && !has_open_axis()) mesh.fsdp = kRest;
  const std::array axes = {&mesh.dp, &mesh.fsdp, &mesh.ep, &mesh.tp};
  const auto is_open = [](const int64_t* axis) { return *axis == kRest; };
  const bool takes_rest = mesh.has_open_axis();
  if (dp == 1 && takes_rest) mesh.dp = slices;
  const int64_t stated = mesh.size();
  if (stated < devices && std::ranges::count_if(axes, is_open) > 1)
    throw InputError("mesh: more than one axis is -1; give all but one a number");
  for (int64_t* axis : axes) {
    if (is_open(axis)) *axis = std::max<int64_t>(devices / stated, 1);
  }
  if (mesh.size() == devices) return mesh;
  const int64_t each = devices / slices;
  const int64_t kept = each % tp == 0 && tp > 1 ? tp : 1;
  throw InputError(
      "mesh: {}; remove it, or use one such as {{{}fsdp: {}{}}}",
      takes_rest
          ? fmt::format("its other axes take {} devices, which does not divide {}", stated, devices)
          : fmt::format("it has {} devices, but there are {}", mesh.size(), devices),
      slices > 1 ? fmt::format("dp: {}, ", slices) : "", each / kept,
      kept > 1 ? fmt::format(", tp: {}", kept) : "");
}

}  // namespace hone::config
