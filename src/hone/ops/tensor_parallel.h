#pragma once

#include "hone/ops/tensor.h"

// Layers of which each of several ranks has a part (Shoeybi et al., 2019).
namespace hone::ops {

// The ranks that have the parts. All of them make the same calls in the same order.
class TpGroup {
 public:
  TpGroup() = default;
  TpGroup(const TpGroup&) = delete;
  TpGroup& operator=(const TpGroup&) = delete;
  virtual ~TpGroup() = default;

  virtual int size() const = 0;
  // Sums in place; all get the same bits.
  virtual void all_reduce(const Tensor& values) const = 0;
  // Everyone's values, stacked in order.
  virtual Tensor all_gather(const Tensor& values) const = 0;
};

struct TpShard {
  enum class Kind {
    kOutputs,     // Of the outputs, which stay apart.
    kInputs,      // Of the inputs; the outputs are summed.
    kVocabulary,  // Of a table's rows; a head's outputs are put together again.
  };

  Kind kind;
  const TpGroup* group;
  // For inputs and the vocabulary: where this part starts, and the size of all parts.
  int64_t first = 0;
  int64_t whole = 0;
};

// The sum of each rank's x, for all to go on with.
Tensor reduce_from_tp(const TpGroup& group, const Tensor& x);
// The same x on every rank, for each to do its part with: its gradient is the sum of theirs.
Tensor copy_to_tp(const TpGroup& group, const Tensor& x);
// All columns, from each rank's.
Tensor gather_from_tp(const TpShard& shard, const Tensor& columns);

}  // namespace hone::ops
