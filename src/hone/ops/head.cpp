#include "hone/ops/head.h"

namespace hone::ops {

Tensor logits(const Context& context, const Tensor& hidden, const Head& head) {
  const Context wide = context.for_head().with_fp32_results();
  Tensor out = linear(wide, hidden, head.projection);
  if (head.rows)
    out = out.index_copy(1, head.rows->ids, linear(wide, hidden, Linear{{head.rows->values}}));
  return soft_cap(out, head.soft_cap);
}

Tensor soft_cap(const Tensor& x, double cap) { return cap > 0 ? x.div(cap).tanh().mul(cap) : x; }

Tensor merged_weight(const Head& head) {
  const at::NoGradGuard no_graph;
  Tensor matrix = merged_weight(head.projection);
  if (head.rows) matrix.index_copy_(0, head.rows->ids, head.rows->values);
  return matrix;
}

}  // namespace hone::ops
