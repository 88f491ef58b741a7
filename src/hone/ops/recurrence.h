#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "hone/data/batch.h"
#include "hone/ops/context.h"

// Operations that carry a state along each row of a batch. The state starts at zero with a row, and
// the segments that share a parent each go on from the parent's last.
namespace hone::ops {

inline constexpr int64_t kChunkTokens = 64;

// Which tokens come before which.
struct Lineage {
  static constexpr int32_t kNone = -1;

  // A convolution may have up to `taps` taps.
  Lineage(const Backend& backend, std::span<const data::Segment> all, int64_t lane_count,
          int64_t taps);

  std::vector<data::Segment> segments;
  std::vector<int32_t> previous;  // For each token.
  int64_t lanes;

  // For each distance from 1 on.
  Tensors earlier;      // [tokens] of int64
  Tensors has_earlier;  // [tokens, 1]: 1 or 0.

  // Each row laid out whole, from the start of a chunk. A shared prompt is there once for each.
  Tensor tokens_in_slots;  // [lanes * chunks * kChunkTokens] of int64
  Tensor is_filled;        // The same by 1: 1 or 0.
  Tensor continues;        // [lanes, chunks]: 0 where a row starts, and else 1.
  Tensor slots;            // [tokens] of int64
};

// Each channel of x convolved alone. `weight` is [taps, channels], and its last row is for the
// token itself.
Tensor convolve(const Context& context, const Tensor& x, const Tensor& weight,
                const std::shared_ptr<const Lineage>& lineage);

// Each tensor has a row for each token. Heads of values share heads of keys in equal groups.
struct DeltaInputs {
  Tensor query, key;  // [tokens, heads of keys * key size]
  Tensor value;       // [tokens, heads * value size]
  Tensor log_decay;   // [tokens, heads]
  Tensor strength;    // [tokens, heads]
  int64_t key_size = 0;

  int64_t heads() const { return strength.size(1); }
  Tensors tensors() const { return {query, key, value, log_decay, strength}; }
  DeltaInputs with(const Tensors& all) const {
    return {all[0], all[1], all[2], all[3], all[4], key_size};
  }
};

// The gated delta rule (Yang et al., 2024), in fp32. Each head has a state S of [key size, value
// size]. At each token S decays, then gains strength * key (value - S^T key)^T, and gives S^T
// query.
Tensor delta_rule(const Context& context, const DeltaInputs& inputs,
                  const std::shared_ptr<const Lineage>& lineage);

// The rest is for generation, and has no backward pass. The rows are several sequences of equal
// length, of which only the first `length` tokens count. Each function replaces the state's tensor
// and leaves its old values alone, so sequences may share one.

// What one sequence carries, by layer.
using RecurrentState = std::map<int64_t, Tensors>;

// `tails` is [sequences, taps - 1, channels]: the latest inputs.
Tensor resume_convolution(const Context& context, const Tensor& x, const Tensor& weight,
                          int64_t length, Tensor& tails);

// `states` is [sequences, heads, key size, value size].
Tensor resume_delta_rule(const Context& context, const DeltaInputs& inputs, int64_t length,
                         Tensor& states);

}  // namespace hone::ops
