#pragma once

#include <optional>

#include "hone/ops/weight.h"

namespace hone::ops {

// DoRA: each output's row of the adapted weight is rescaled to a learned length.
struct Magnitude {
  Tensor lengths;         // [out]
  Tensor frozen_squares;  // [out]: the squared lengths of the weight's own rows.
  Tensor factors;         // [out], set by freeze_adapter().
};

// LoRA: adds scale * dropout(x) A^T B^T to a linear layer.
struct Adapter {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
  double scale = 1;
  double dropout = 0;
  uint64_t site = 0;  // Tells this dropout's masks from all others.
  std::optional<Magnitude> magnitude;
  std::shared_ptr<const PackedWeight> packed_a, packed_b;  // Set by freeze_adapter().
  int64_t first_input = 0;  // Of a layer with a shard of the inputs, for its dropout mask.
};

struct Linear;

// What an adapter reads of x.
Tensor adapter_input(const Context& context, const Tensor& x, const Adapter& adapter);

// The lengths that leave a layer as it is while its adapter's product is zero.
Magnitude initial_magnitude(const Weight& weight);
// [out]: the learned lengths over those of the adapted weight's rows.
Tensor magnitude_factors(const Context& context, const Linear& layer);

// Does once what an adapter otherwise needs in each call, for one that will not change again.
void freeze_adapter(const Context& context, Linear& layer);

// One fp32 matrix, shaped like the weight's values, that does what the weight and the adapter do.
Tensor merged_weight(const Linear& layer);

}  // namespace hone::ops
