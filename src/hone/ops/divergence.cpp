#include "hone/ops/divergence.h"

#include "hone/base/error.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/logits.h"
#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

// Gives each row's divergence, and overwrites the student's logits by the weighted sum's gradient.
Tensor compare_rows(const Tensor& learned, const Tensor& taught, const Teacher& teacher,
                    const Tensor& weights) {
  if (learned.is_cpu()) {
    Tensor by_row = new_floats_like(weights);
    kernels::cpu::divergence(rows_of(learned), rows_of(taught),
                             {static_cast<float>(teacher.temperature), teacher.reverse,
                              floats_of(weights), floats_of(by_row)});
    return by_row;
  }
  const int64_t shared = std::min(learned.size(1), taught.size(1));
  const Tensor own = learned.narrow(1, 0, shared).div(teacher.temperature).log_softmax(-1);
  const Tensor gap = own.sub(taught.narrow(1, 0, shared).div(teacher.temperature).log_softmax(-1));
  const Tensor share = teacher.reverse ? own.exp() : own.sub(gap).exp();
  const Tensor by_row = share.mul(teacher.reverse ? gap : gap.neg()).sum(1, /*keepdim=*/true);
  const Tensor slope = teacher.reverse ? share.mul(gap.sub(by_row)) : own.exp().sub(share);
  learned.zero_()
      .narrow(1, 0, shared)
      .copy_(slope.mul(weights.div(teacher.temperature).unsqueeze(1)));
  return by_row.flatten();
}

}  // namespace

Divergence divergence(const Context& context, const Tensor& hidden, const Linear& head,
                      const Teacher& teacher, std::span<const float> weights, int64_t most_logits) {
  require(hidden.size(0) == std::ssize(weights) && hidden.size(0) == teacher.hidden.size(0),
          "divergence: {} rows, {} of the teacher, {} weights", hidden.size(0),
          teacher.hidden.size(0), weights.size());
  if (!context.fused) return reference::divergence(context, hidden, head, teacher, weights);

  // Two vocabularies may be cut in different places, so here each peer sees whole rows.
  const Logits logits(context, hidden, head,
                      most_logits / (head.share ? 2 * head.share->peers->size() : 2));
  const Tensor scaled_weights = float_tensor(weights).mul_(context.loss_scale).to(hidden.device());
  const Tensor by_row = scaled_weights.new_empty(scaled_weights.sizes());
  Context frozen = context;
  frozen.noise = nullptr;
  const auto compare = [&](int64_t first, const Tensor& chunk) {
    const Tensor taught =
        linear(frozen, teacher.hidden.narrow(0, first, chunk.size(0)), teacher.head);
    const Tensor learned = head.share ? joined(*head.share, chunk) : chunk;
    by_row.narrow(0, first, chunk.size(0))
        .copy_(
            compare_rows(learned, taught, teacher, scaled_weights.narrow(0, first, chunk.size(0))));
    if (head.share) chunk.copy_(learned.narrow(1, head.share->first, chunk.size(1)));
  };
  return {weighted_total(context, logits, logits.differentiate(compare), by_row, weights), by_row};
}

}  // namespace hone::ops
