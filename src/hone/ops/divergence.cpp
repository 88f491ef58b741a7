#include "hone/ops/divergence.h"

#include "hone/base/error.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/logits.h"
#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {

Divergence divergence(const Context& context, const Tensor& hidden, const Linear& head,
                      const Teacher& teacher, std::span<const float> weights, int64_t most_logits) {
  require(hidden.size(0) == std::ssize(weights) && hidden.size(0) == teacher.hidden.size(0),
          "divergence: {} rows, {} of the teacher, {} weights", hidden.size(0),
          teacher.hidden.size(0), weights.size());
  if (!context.fuses(hidden)) return reference::divergence(context, hidden, head, teacher, weights);

  // Two vocabularies may be cut in different places, so here each peer sees whole rows.
  const Logits logits(context, hidden, head,
                      most_logits / (head.share ? 2 * head.share->peers->size() : 2));
  const Tensor scaled_weights = float_tensor(weights).mul_(context.loss_scale);
  const Tensor by_row = new_floats_like(scaled_weights);
  Context frozen = context;
  frozen.noise = nullptr;
  const auto compare = [&](int64_t first, const Tensor& chunk) {
    const Tensor taught =
        linear(frozen, teacher.hidden.narrow(0, first, chunk.size(0)), teacher.head);
    const Tensor learned = head.share ? joined(*head.share, chunk) : chunk;
    kernels::cpu::divergence(rows_of(learned), rows_of(taught),
                             {static_cast<float>(teacher.temperature), teacher.reverse,
                              floats_of(scaled_weights) + first, floats_of(by_row) + first});
    if (head.share) chunk.copy_(learned.narrow(1, head.share->first, chunk.size(1)));
  };
  return {weighted_total(context, logits, logits.differentiate(compare), by_row, weights), by_row};
}

}  // namespace hone::ops
