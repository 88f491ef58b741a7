#pragma once

#include <functional>

#include "hone/ops/linear.h"

namespace hone::ops {

// The logits of some hidden rows, which exist only a chunk of rows at a time. Every fused loss on
// the vocabulary is a function of a chunk.
class Logits {
 public:
  // Gets the chunk that starts at row `first`. If gradients are wanted, it overwrites the logits
  // with theirs.
  using Visit = std::function<void(int64_t first, const Tensor& chunk)>;

  // A chunk holds at most `most_at_once` values, or one row.
  Logits(const Context& context, const Tensor& hidden, const Linear& head, int64_t most_at_once);

  // The hidden rows, the logits of the head's trained rows (undefined without any), and the head's
  // weight and bias. The first two have a row for each hidden row.
  Tensors inputs() const { return {hidden_, replaced_, head_.weight, head_.bias}; }
  bool wants_gradients() const;
  bool trains_head() const;
  // If set, a chunk has only these columns.
  const std::optional<Share>& share() const { return head_.share; }

  void read(const Visit& visit) const { sweep(visit, Tensors(4)); }
  // The gradient of each of inputs() that needs one.
  Tensors differentiate(const Visit& visit) const;

 private:
  void keep_own_rows();
  void sweep(const Visit& visit, const Tensors& grads) const;

  Context context_;
  Tensor hidden_;
  Linear head_;
  Tensor replaced_;
  int64_t most_at_once_;
};

// The weighted sum of `losses`. `ready` is what differentiate() gave for that sum times the
// context's loss scale, or empty if no gradient is wanted.
Tensor weighted_total(const Context& context, const Logits& logits, Tensors ready,
                      const Tensor& losses, std::span<const float> weights);

}  // namespace hone::ops
