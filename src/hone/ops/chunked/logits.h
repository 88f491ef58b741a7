#pragma once

#include <functional>

#include "hone/ops/chunked/backend.h"

namespace hone::ops {

// The logits of some hidden rows, which exist only a chunk of rows at a time.
class Logits {
 public:
  // Gets the chunk that starts at row `first`. If gradients are wanted, it overwrites the logits
  // with theirs.
  using Visit = std::function<void(int64_t first, const Tensor& chunk)>;

  Logits(const ChunkedBackend& backend, const Context& context, const Tensor& hidden,
         const Head& head);

  const ChunkedBackend& backend() const { return backend_; }
  // The hidden rows, the logits of the head's trained rows (undefined without any), and the head's
  // weight and bias. The first two have a row for each hidden row.
  Tensors inputs() const {
    return {hidden_, replaced_, head_.projection.weight.values, head_.projection.bias};
  }
  bool wants_gradients() const;
  bool trains_head() const;
  // If set, a chunk has only these columns.
  const std::optional<TpShard>& shard() const { return head_.projection.shard; }

  void read(const Visit& visit) const { sweep(visit, Tensors(4), at::kFloat); }
  // The gradient of each of inputs() that needs one. With `may_round`, a chunk may be in 16 bits.
  Tensors differentiate(const Visit& visit, bool may_round = false) const;

 private:
  void keep_own_rows();
  void sweep(const Visit& visit, const Tensors& grads, at::ScalarType type) const;

  const ChunkedBackend& backend_;
  Context context_;
  Tensor hidden_;  // [rows, width]
  Head head_;
  Tensor replaced_;  // [rows, trained rows]
};

}  // namespace hone::ops
