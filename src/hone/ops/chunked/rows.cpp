#include <ATen/ops/stack.h>

#include <algorithm>

#include "hone/base/integers.h"
#include "hone/ops/chunked/backend.h"

namespace hone::ops {

Predictions Predictions::rows(int64_t first, int64_t count) const {
  const auto part = [&](const Tensor& all) {
    return all.defined() ? all.narrow(0, first, count) : all;
  };
  return {part(targets), part(weights), part(losses), part(correct), temperature};
}

int64_t ChunkedBackend::even_chunk(int64_t rows, int64_t most) const {
  return ceil_div(rows, ceil_div(rows, most));
}

// An odd number of cache lines: a vocabulary is often a multiple of the page size.
int64_t ChunkedBackend::chunk_stride(int64_t vocabulary) const {
  return (ceil_div(vocabulary, 16) | 1) * 16;
}

void ChunkedBackend::cap_logits(const Tensor& chunk, double cap, const Tensor& slopes) const {
  chunk.div_(cap).tanh_();
  if (slopes.defined()) slopes.fill_(1).addcmul_(chunk, chunk, -1);
  chunk.mul_(cap);
}

void ChunkedBackend::add_column_sums(const Tensor& chunk, const Tensor& sums) const {
  sums.add_(chunk.sum(0));
}

void ChunkedBackend::scale(const Tensor& values, const Tensor& factor) const {
  values.mul_(factor);
}

void ChunkedBackend::softmax_cross_entropy(const Tensor& chunk, const Predictions& predictions,
                                           const std::optional<TpShard>& shard) const {
  const Tensor place = predictions.targets.sub(shard ? shard->first : 0).to(at::kLong).unsqueeze(1);
  const Tensor nearest = place.clamp(0, chunk.size(1) - 1);
  const Tensor is_own = nearest.eq(place);
  if (predictions.temperature != 1) chunk.div_(predictions.temperature);
  const auto [best, best_place] = chunk.max(1, /*keepdim=*/true);
  const Tensor target = chunk.gather(1, nearest).mul(is_own);
  const Tensor sum = chunk.sub_(best).exp_().sum(1, /*keepdim=*/true);
  const Tensor own = at::stack({best, sum, target, best_place.eq(place).to(at::kFloat)});
  const Tensors all = (shard ? shard->group->all_gather(own) : own.unsqueeze(0)).unbind(1);

  const auto [highest, winner] = all[0].max(0, /*keepdim=*/true);
  const Tensor total = all[0].sub(highest).exp().mul(all[1]).sum(0);
  predictions.losses.copy_(highest[0].sub(all[2].sum(0)).add(total.log()).flatten());
  if (predictions.correct.defined()) predictions.correct.copy_(all[3].gather(0, winner).flatten());
  if (!predictions.weights.defined()) return;
  const Tensor weights = predictions.weights.unsqueeze(1);
  chunk.mul_(best.sub(highest[0]).exp().div(total).mul(weights));
  chunk.scatter_add_(1, nearest, weights.mul(is_own).neg());
}

Tensor ChunkedBackend::compare_logits(const Tensor& learned, const Tensor& taught,
                                      const Teacher& teacher, const Tensor& weights) const {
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

}  // namespace hone::ops
