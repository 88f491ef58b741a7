#include "hone/ops/softmax.h"

#include <ATen/ops/stack.h>

#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/gpu/rowwise.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

// In ATen, for a share of the vocabulary or a device without the kernel.
void plain_softmax(const Tensor& logits, const Predictions& predictions,
                   const std::optional<Share>& share) {
  const Tensor place = predictions.targets.sub(share ? share->first : 0).to(at::kLong).unsqueeze(1);
  const Tensor nearest = place.clamp(0, logits.size(1) - 1);
  const Tensor is_own = nearest.eq(place);
  if (predictions.temperature != 1) logits.div_(predictions.temperature);
  const auto [best, best_place] = logits.max(1, /*keepdim=*/true);
  const Tensor target = logits.gather(1, nearest).mul(is_own);
  const Tensor sum = logits.sub_(best).exp_().sum(1, /*keepdim=*/true);
  const Tensor own = at::stack({best, sum, target, best_place.eq(place).to(at::kFloat)});
  const Tensors all = (share ? share->peers->gather(own) : own.unsqueeze(0)).unbind(1);

  const auto [highest, winner] = all[0].max(0, /*keepdim=*/true);
  const Tensor total = all[0].sub(highest).exp().mul(all[1]).sum(0);
  predictions.losses.copy_(highest[0].sub(all[2].sum(0)).add(total.log()).flatten());
  if (predictions.correct.defined()) predictions.correct.copy_(all[3].gather(0, winner).flatten());
  if (!predictions.weights.defined()) return;
  const Tensor weights = predictions.weights.unsqueeze(1);
  logits.mul_(best.sub(highest[0]).exp().div(total).mul(weights));
  logits.scatter_add_(1, nearest, weights.mul(is_own).neg());
}

}  // namespace

Predictions Predictions::rows(int64_t first, int64_t count) const {
  const auto part = [&](const Tensor& all) {
    return all.defined() ? all.narrow(0, first, count) : all;
  };
  return {part(targets), part(weights), part(losses), part(correct), temperature};
}

void softmax_cross_entropy(const Tensor& logits, const Predictions& predictions,
                           const std::optional<Share>& share) {
  if (!share && gpu::uses(gpu::Kernel::kCrossEntropy, {}, logits)) {
    gpu::softmax_cross_entropy(logits, predictions);
    return;
  }
  if (share || !logits.is_cpu()) {
    plain_softmax(logits, predictions, share);
    return;
  }
  const auto& [targets, weights, losses, correct, temperature] = predictions;
  kernels::cpu::softmax_cross_entropy(
      rows_of(logits),
      {targets.const_data_ptr<int32_t>(), floats_of(weights), floats_of(losses),
       correct.defined() ? correct.data_ptr<bool>() : nullptr, static_cast<float>(temperature)});
}

}  // namespace hone::ops
