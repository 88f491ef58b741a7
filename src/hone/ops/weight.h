#pragma once

#include <memory>

#include "hone/ops/context.h"
#include "hone/ops/quantized.h"

namespace hone::ops {

// A back end's own layout of a weight.
class PackedWeight {
 public:
  PackedWeight() = default;
  PackedWeight(const PackedWeight&) = delete;
  PackedWeight& operator=(const PackedWeight&) = delete;
  virtual ~PackedWeight() = default;
};

// The matrix of a linear layer, in whichever form it is stored.
struct Weight {
  Tensor values;            // fp32, or if frozen also bf16 or fp16. Once quantised, only a shape.
  bool transposed = false;  // They are [in, out], as in GPT-2, and not [out, in].
  std::optional<QuantizedWeight> quantized;
  std::shared_ptr<const PackedWeight> packed;
  // Of an adapter that was taken off. A back end that has both in one product keeps that shape, so
  // that a new policy equals its reference to the bit.
  int64_t idle_rank = 0;
  bool stays_wide = false;  // It is never multiplied as integers.

  int64_t inputs() const { return values.size(transposed ? -2 : -1); }
  int64_t outputs() const { return values.size(transposed ? -1 : -2); }
  Tensor out_by_in() const;
  bool multiplies_in_int8(const Context& context) const;

  // For one that will not change again.
  void pack(const Context& context, bool for_backward = true);
  void set_quantized(QuantizedWeight codes);
};

}  // namespace hone::ops
