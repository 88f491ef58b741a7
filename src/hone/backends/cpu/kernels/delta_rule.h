#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/data/batch.h"

// The gated delta rule of ops/recurrence.h.
//
// A state's columns do not affect each other, so a tile of them stays in the first cache while a
// chunk of tokens passes. Sums only ever run down a tile's columns. Where the backward pass needs
// them along the rows, it runs the same recurrence on the transposed state.
namespace hone::kernels::cpu {

struct DeltaTensors {
  Rows query, key, value, log_decay, strength;
};

struct DeltaRule {
  DeltaTensors in;
  int64_t key_size = 0;
  Rows errors;  // Like the values: each less what the state had for its key. For the backward pass.
};

void delta_rule(const DeltaRule& problem, std::span<const data::Segment> segments, const Rows& out);

// The gradients of the queries and the keys have a head for each head of values.
void delta_rule_backward(const DeltaRule& problem, std::span<const data::Segment> segments,
                         const Rows& out_grad, const DeltaTensors& grads);

// For sequences of equal length. `states` is [sequences * heads * key size, value size].
void resume_delta_rule(const DeltaRule& problem, const Rows& states, const Rows& out);

}  // namespace hone::kernels::cpu
