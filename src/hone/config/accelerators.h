#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hone::config {

// Devices of one kind, with their makers' published figures.
struct Accelerators {
  std::string name;  // As it was asked for.
  std::string kind;  // TPU v6e
  int64_t count = 1;
  bool is_tpu = false;
  double peak_flops = 0;  // Each one's, of dense bf16 products.
  int64_t memory = 0;
  int64_t linked = 1;       // So many share fast links: a host's GPUs, or a slice's chips.
  double link_rate = 0;     // Bytes a second that a device sends over those,
  double network_rate = 0;  // and to any other.

  // Of TPUs that were named as slices.
  int64_t slices = 1;
  std::string topology;        // As libtpu names it: v6e:16x16.
  std::vector<int64_t> sides;  // The same in numbers.
};

}  // namespace hone::config
