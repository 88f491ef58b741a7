#pragma once

#include <map>
#include <string>

#include "hone/ops/quantized.h"

// Matrices that bitsandbytes has stored in 4 bits.
namespace hone::formats::bitsandbytes {

struct PackedMatrix {
  int64_t rows = 0, cols = 0, block_size = 0;  // As [out, in], also in GPT-2.
  bool is_nf4 = false;                         // Or else FP4.
  at::ScalarType type = at::kFloat;            // Which it had before.
  Tensor codes;                                // Two in a byte, the first in its upper half.
  Tensor scales;                               // One for each block.
  Tensor levels;                               // What each of the 16 codes stands for.

  Tensor expanded() const;
  // For NF4, which hone's kernels read as it is.
  ops::QuantizedWeight parts() const;
};

// Whether a tensor is one of those that stand beside a packed weight.
bool is_state(const std::string& name);

// Takes each packed weight and its state out of `tensors`. Errors start with `origin`.
std::map<std::string, PackedMatrix> take_packed(NamedTensors& tensors, const std::string& origin);

}  // namespace hone::formats::bitsandbytes
