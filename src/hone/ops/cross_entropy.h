#pragma once

#include <algorithm>
#include <span>

#include "hone/ops/linear.h"

namespace hone::ops {

struct CrossEntropy {
  Tensor total;    // The weighted sum of the losses; only this has a gradient.
  Tensor losses;   // [rows]
  Tensor correct;  // [rows] of bool: whether the target has the first of the largest logits.
};

inline constexpr int64_t kMostLogitsAtOnce = int64_t{1} << 25;
inline constexpr int64_t kMoreLogitsOnGpu = 8;

// The rows in a chunk of logits. A trained head's gradient is passed over once for each chunk, so
// it takes as many as it may; for a frozen one, 128 rows already keep the products near their peak.
inline int64_t logit_rows(const Linear& head, int64_t most_logits = kMostLogitsAtOnce) {
  // The same on all peers, whose shares may differ by a row.
  const int64_t width =
      kernels::ceil_div(head.all_outputs(), head.share ? head.share->peers->size() : 1);
  // A GPU needs more rows to be busy, and has the memory for them.
  const bool is_on_gpu = !head.weight.is_cpu() && !head.weight.is_meta();
  const int64_t most =
      std::max<int64_t>(most_logits * (is_on_gpu ? kMoreLogitsOnGpu : 1) / width, 1);
  return head.weight.requires_grad() ? most : std::max(most / 2, std::min<int64_t>(most, 128));
}

// The output projection and the loss of each row's target. The fused path
// takes the rows in chunks of at most `most_logits`, and gives loss and gradients in one pass.
CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights,
                           int64_t most_logits = kMostLogitsAtOnce);

// [rows]: the log-probability of each row's target, with the logits divided by the temperature. Any
// loss may be built on it. With a frozen head the fused path costs what cross_entropy() does; with
// a trained one, the backward pass computes the logits again.
Tensor log_probabilities(const Context& context, const Tensor& hidden, const Linear& head,
                         std::span<const int32_t> targets, double temperature = 1,
                         int64_t most_logits = kMostLogitsAtOnce);

}  // namespace hone::ops
