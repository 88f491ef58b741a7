#pragma once

#include <array>
#include <string>
#include <vector>

#include "hone/ops/tensor.h"

// How an array lies on the devices.
namespace hone::backends::xla {

// A set of the mesh's axes, as bits.
using Axes = int;
inline constexpr Axes kDp = 1;
inline constexpr Axes kFsdp = 2;
inline constexpr Axes kEp = 4;
inline constexpr Axes kTp = 8;
inline constexpr Axes kData = kDp | kFsdp | kEp;
inline constexpr Axes kAny = -1;  // In a constraint: the compiler chooses.

// For a dimension that fsdp does not divide: so many neighbours along it, of which the rest are
// copies.
inline constexpr int kPartShift = 8;
inline Axes part_of_fsdp(int devices) { return kFsdp | devices << kPartShift; }

// For each dimension, the axes that divide it. Empty for an array that every device has whole.
using Layout = std::vector<Axes>;

// Devices count along tp first.
struct DeviceMesh {
  std::array<int, 4> sizes = {1, 1, 1, 1};  // dp, fsdp, ep, tp

  int size(Axes axes = kData | kTp) const;
  // The part of `whole` that a device has.
  Tensor shard_of(Tensor whole, const Layout& layout, int device) const;

  // In Shardy's words.
  std::string declaration() const;
  std::string text(const Layout& layout, size_t dimensions) const;
};

}  // namespace hone::backends::xla
