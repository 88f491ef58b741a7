#include "hone/backends/xla/layout.h"

#include <fmt/ranges.h>

namespace hone::backends::xla {
namespace {

constexpr std::array kAxisNames = {"dp", "fsdp", "ep", "tp"};
constexpr int kAxes = kAxisNames.size();

bool has_axis(Axes axes, int axis) { return (axes >> axis & 1) != 0; }

int size_along(const DeviceMesh& mesh, Axes axes, int axis) {
  if (!has_axis(axes, axis)) return 1;
  const int part = axes >> kPartShift;
  return part > 0 && 1 << axis == kFsdp ? part : mesh.sizes.at(axis);
}

// A device's place along those axes together.
int place_along(const DeviceMesh& mesh, Axes axes, int device) {
  int place = 0;
  int stride = mesh.size();
  for (int axis = 0; axis < kAxes; ++axis) {
    const int size = size_along(mesh, axes, axis);
    stride /= mesh.sizes.at(axis);
    place = place * size + device / stride % size;
  }
  return place;
}

}  // namespace

int DeviceMesh::size(Axes axes) const {
  int product = 1;
  for (int axis = 0; axis < kAxes; ++axis) product *= size_along(*this, axes, axis);
  return product;
}

Tensor DeviceMesh::shard_of(Tensor whole, const Layout& layout, int device) const {
  for (int64_t dim = 0; dim < std::ssize(layout); ++dim) {
    const int64_t each = whole.size(dim) / size(layout[dim]);
    whole = whole.narrow(dim, each * place_along(*this, layout[dim], device), each);
  }
  return whole;
}

std::string DeviceMesh::declaration() const {
  return fmt::format(R"(sdy.mesh @mesh = <["dp"={}, "fsdp"={}, "ep"={}, "tp"={}]>)", sizes[0],
                     sizes[1], sizes[2], sizes[3]);
}

std::string DeviceMesh::text(const Layout& layout, size_t dimensions) const {
  std::vector<std::string> all;
  for (size_t dim = 0; dim < dimensions; ++dim) {
    const Axes axes = layout.empty() ? 0 : layout[dim];
    std::vector<std::string> names;
    for (int axis = 0; axes != kAny && axis < kAxes; ++axis) {
      const int size = size_along(*this, axes, axis);
      if (size == 1) continue;
      names.push_back(fmt::format("\"{}\"", kAxisNames.at(axis)));
      if (size < sizes.at(axis))
        names.back() += fmt::format(":({}){}", sizes.at(axis) / size, size);
    }
    all.push_back(axes == kAny ? "{?}" : fmt::format("{{{}}}", fmt::join(names, ", ")));
  }
  return fmt::format("<@mesh, [{}]>", fmt::join(all, ", "));
}

}  // namespace hone::backends::xla
