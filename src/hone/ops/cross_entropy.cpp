#include "hone/ops/cross_entropy.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/ops/autograd.h"
#include "hone/ops/logits.h"
#include "hone/ops/reference.h"
#include "hone/ops/softmax.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

Predictions blank_predictions(const Tensor& hidden, std::span<const int32_t> targets) {
  return {.targets = index_tensor(targets).to(hidden.device(), at::kInt),
          .losses = hidden.new_empty({hidden.size(0)})};
}

// With `weights`, it leaves the gradient of the weighted sum of the losses.
Logits::Visit scorer(const Logits& logits, Predictions predictions, const Tensor& weights = {}) {
  if (weights.defined()) predictions.weights = weights.div(predictions.temperature);
  return [predictions, share = logits.share()](int64_t first, const Tensor& chunk) {
    softmax_cross_entropy(chunk, predictions.rows(first, chunk.size(0)), share);
  };
}

CrossEntropy fused(const Context& context, const Logits& logits, Predictions predictions,
                   std::span<const float> weights) {
  const Tensor& losses = predictions.losses;
  predictions.correct = losses.new_empty(losses.sizes(), at::kBool);
  Tensors ready;
  if (logits.wants_gradients()) {
    const Tensor scaled = float_tensor(weights).mul_(context.loss_scale).to(losses.device());
    ready = logits.differentiate(scorer(logits, predictions, scaled));
  } else {
    logits.read(scorer(logits, predictions));
  }
  return {weighted_total(context, logits, std::move(ready), losses, weights), losses,
          predictions.correct};
}

Tensor fused_log_probabilities(const Logits& logits, const Predictions& predictions) {
  const Tensor& losses = predictions.losses;
  const Tensors inputs = logits.inputs();
  if (!logits.wants_gradients() || logits.trains_head()) {
    logits.read(scorer(logits, predictions));
    return with_backward({losses.neg()}, inputs, {}, [=](const Tensors& grads) {
      return logits.differentiate(scorer(logits, predictions, grads[0].neg()));
    })[0];
  }
  // A row's gradient is then a multiple of one that is known now.
  const Tensors units =
      logits.differentiate(scorer(logits, predictions, losses.new_full(losses.sizes(), -1)));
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
  require(lowest >= 0 && highest < head.all_outputs(), "a target is not a token id");
}

}  // namespace

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights,
                           int64_t most_logits) {
  check_targets(hidden, head, targets);
  require(targets.size() == weights.size(), "{} targets have {} weights", targets.size(),
          weights.size());
  if (!context.fused) return reference::cross_entropy(context, hidden, head, targets, weights);
  return fused(context, Logits(context, hidden, head, most_logits),
               blank_predictions(hidden, targets), weights);
}

Tensor log_probabilities(const Context& context, const Tensor& hidden, const Linear& head,
                         std::span<const int32_t> targets, double temperature,
                         int64_t most_logits) {
  check_targets(hidden, head, targets);
  if (!context.fused)
    return reference::log_probabilities(context, hidden, head, targets, temperature);
  Predictions predictions = blank_predictions(hidden, targets);
  predictions.temperature = temperature;
  return fused_log_probabilities(Logits(context, hidden, head, most_logits), predictions);
}

}  // namespace hone::ops
