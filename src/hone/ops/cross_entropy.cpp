#include "hone/ops/cross_entropy.h"

#include <algorithm>
#include <numeric>

#include "hone/base/error.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/autograd.h"
#include "hone/ops/logits.h"
#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

namespace cpu = kernels::cpu;

CrossEntropy fused(const Context& context, const Logits& logits, std::span<const int32_t> targets,
                   std::span<const float> weights) {
  const Tensor scaled_weights = float_tensor(weights).mul_(context.loss_scale);
  const Tensor losses = new_floats({std::ssize(targets)});
  const Tensor correct = losses.new_empty(losses.sizes(), at::kBool);
  const bool wants_gradients = logits.wants_gradients();
  const auto score = [&](int64_t first, const kernels::Rows& chunk) {
    cpu::softmax_cross_entropy(
        chunk, {&targets[first], wants_gradients ? floats_of(scaled_weights) + first : nullptr,
                floats_of(losses) + first, correct.data_ptr<bool>() + first});
  };
  Tensors ready;
  if (wants_gradients) {
    ready = logits.differentiate(score);
  } else {
    logits.read(score);
  }

  const auto backward = [ready, scale = context.loss_scale](const Tensors& grads) {
    const double factor = grads[0].item<double>() / scale;
    for (const Tensor& grad : ready) {
      if (grad.defined() && factor != 1) grad.mul_(factor);
    }
    return Tensors(ready);
  };
  // Not Tensor::dot, whose rounding depends on the number of threads.
  const Tensor total = losses.new_full(
      {}, std::inner_product(weights.begin(), weights.end(), floats_of(losses), 0.0));
  return {with_backward({total}, logits.inputs(), {}, backward)[0], losses, correct};
}

}  // namespace

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights,
                           int64_t most_logits) {
  require(!targets.empty() && hidden.size(0) == std::ssize(targets) &&
              targets.size() == weights.size() && !head.bias.defined(),
          "cross_entropy: {} rows, {} targets, {} weights", hidden.size(0), targets.size(),
          weights.size());
  const auto [lowest, highest] = std::ranges::minmax(targets);
  require(lowest >= 0 && highest < head.outputs(), "cross_entropy: a target is not a token id");
  if (!context.fuses(hidden))
    return reference::cross_entropy(context, hidden, head, targets, weights);
  return fused(context, Logits(context, hidden, head, most_logits), targets, weights);
}

}  // namespace hone::ops
