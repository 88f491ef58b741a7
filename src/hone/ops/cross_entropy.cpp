#include "hone/ops/cross_entropy.h"

#include <algorithm>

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

  return {weighted_total(context, logits, std::move(ready), losses, weights), losses, correct};
}

// Fills `losses`. With `weights`, it leaves the gradient of their weighted sum.
Logits::Visit scorer(std::vector<int32_t> targets, double temperature, const Tensor& weights,
                     const Tensor& losses) {
  return [targets = std::move(targets), temperature, losses,
          weights = weights.defined() ? weights.div(temperature) : weights](
             int64_t first, const kernels::Rows& chunk) {
    cpu::softmax_cross_entropy(
        chunk, {&targets[first], weights.defined() ? floats_of(weights) + first : nullptr,
                floats_of(losses) + first, nullptr, static_cast<float>(temperature)});
  };
}

Tensor fused_log_probabilities(const Logits& logits, const std::vector<int32_t>& targets,
                               double temperature) {
  const Tensor losses = new_floats({std::ssize(targets)});
  const Tensors inputs = logits.inputs();
  if (!logits.wants_gradients() || is_trained(inputs.back())) {
    logits.read(scorer(targets, temperature, {}, losses));
    return with_backward({losses.neg()}, inputs, {}, [=](const Tensors& grads) {
      return logits.differentiate(scorer(targets, temperature, grads[0].neg(), losses));
    })[0];
  }
  // A row's gradient is then a multiple of one that is known now.
  const Tensors units =
      logits.differentiate(scorer(targets, temperature, new_floats_like(losses).fill_(-1), losses));
  return with_backward({losses.neg()}, inputs, {}, [units](const Tensors& grads) {
    for (const Tensor& unit : units) {
      if (unit.defined()) unit.mul_(grads[0].unsqueeze(1));
    }
    return Tensors(units);
  })[0];
}

void check_targets(const Tensor& hidden, const Linear& head, std::span<const int32_t> targets) {
  require(!targets.empty() && hidden.size(0) == std::ssize(targets), "{} rows have {} targets",
          hidden.size(0), targets.size());
  const auto [lowest, highest] = std::ranges::minmax(targets);
  require(lowest >= 0 && highest < head.outputs(), "a target is not a token id");
}

}  // namespace

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights,
                           int64_t most_logits) {
  check_targets(hidden, head, targets);
  require(targets.size() == weights.size(), "{} targets have {} weights", targets.size(),
          weights.size());
  if (!context.fuses(hidden))
    return reference::cross_entropy(context, hidden, head, targets, weights);
  return fused(context, Logits(context, hidden, head, most_logits), targets, weights);
}

Tensor log_probabilities(const Context& context, const Tensor& hidden, const Linear& head,
                         std::span<const int32_t> targets, double temperature,
                         int64_t most_logits) {
  check_targets(hidden, head, targets);
  if (!context.fuses(hidden))
    return reference::log_probabilities(context, hidden, head, targets, temperature);
  return fused_log_probabilities(Logits(context, hidden, head, most_logits),
                                 {targets.begin(), targets.end()}, temperature);
}

}  // namespace hone::ops
