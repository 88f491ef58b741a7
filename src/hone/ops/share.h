#pragma once

#include "hone/ops/tensor.h"

// Layers of which each of several processes has a part (Shoeybi et al., 2019).
namespace hone::ops {

// The processes that have the parts. All of them make the same calls in the same order.
class Peers {
 public:
  Peers() = default;
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  virtual ~Peers() = default;

  virtual int size() const = 0;
  // In place; all get the same bits.
  virtual void sum(const Tensor& values) const = 0;
  // Everyone's values, stacked in order.
  virtual Tensor gather(const Tensor& values) const = 0;
};

struct Share {
  enum class Kind {
    kOutputs,     // Of the outputs, which stay apart.
    kInputs,      // Of the inputs; the outputs are summed.
    kVocabulary,  // Of a table's rows; a head's outputs are put together again.
  };

  Kind kind;
  const Peers* peers;
  // For inputs and the vocabulary: where this part starts, and the size of all parts.
  int64_t first = 0;
  int64_t whole = 0;
};

// The sum of each peer's x, for all to go on with.
Tensor summed(const Peers& peers, const Tensor& x);
// The same x on every peer, for each to do its part with: its gradient is the sum of theirs.
Tensor handed_out(const Peers& peers, const Tensor& x);
// All columns, from each peer's.
Tensor joined(const Share& share, const Tensor& columns);

}  // namespace hone::ops
