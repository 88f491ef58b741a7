#include "hone/ops/autograd.h"
#include "hone/ops/chunked/logits.h"

namespace hone::ops {
namespace {

Predictions blank_predictions(const Tensor& hidden, const Tensor& targets) {
  return {.targets = targets.to(at::kInt), .losses = hidden.new_empty({hidden.size(0)})};
}

// With `weights`, it leaves the gradient of the weighted sum of the losses.
Logits::Visit scorer(const Logits& logits, Predictions predictions, const Tensor& weights = {}) {
  if (weights.defined()) predictions.weights = weights.div(predictions.temperature);
  return [&logits, predictions](int64_t first, const Tensor& chunk) {
    logits.backend().softmax_cross_entropy(chunk, predictions.rows(first, chunk.size(0)),
                                           logits.shard());
  };
}

// `ready` is what differentiate() gave for the weighted sum times the loss scale, or is empty.
Tensor weighted_total(const Context& context, const Logits& logits, Tensors ready,
                      const Tensor& losses, const Tensor& weights) {
  const auto backward = [ready = std::move(ready), scale = context.loss_scale,
                         &backend = logits.backend()](const Tensors& grads) {
    const Tensor factor = grads[0].div(scale);
    for (const Tensor& grad : ready) {
      if (grad.defined()) backend.scale(grad, factor);
    }
    return ready;
  };
  // In fp32, the rounding would depend on the number of threads.
  const Tensor total = losses.to(at::kDouble).mul(weights).sum().to(at::kFloat);
  return with_backward({total}, logits.inputs(), {}, backward)[0];
}

}  // namespace

Tensor ChunkedBackend::embed(const Tensor& table, const Tensor& ids) const {
  return with_backward({Backend::embed(table.detach(), ids)}, {}, {table},
                       [=](const Tensors& grads) -> Tensors {
                         gradient_of(table).index_add_(0, ids, grads[0]);
                         return {};
                       })[0];
}

CrossEntropy ChunkedBackend::cross_entropy(const Context& context, const Tensor& hidden,
                                           const Head& head, const Tensor& targets,
                                           const Tensor& weights) const {
  const Logits logits(*this, context, hidden, head);
  Predictions predictions = blank_predictions(hidden, targets);
  const Tensor& losses = predictions.losses;
  predictions.correct = losses.new_empty(losses.sizes(), at::kBool);
  Tensors ready;
  if (logits.wants_gradients()) {
    ready = logits.differentiate(scorer(logits, predictions, weights.mul(context.loss_scale)),
                                 /*may_round=*/true);
  } else {
    logits.read(scorer(logits, predictions));
  }
  return {weighted_total(context, logits, std::move(ready), losses, weights), losses,
          predictions.correct};
}

Tensor ChunkedBackend::log_probabilities(const Context& context, const Tensor& hidden,
                                         const Head& head, const Tensor& targets,
                                         double temperature) const {
  const Logits logits(*this, context, hidden, head);
  Predictions predictions = blank_predictions(hidden, targets);
  predictions.temperature = temperature;
  const Tensor& losses = predictions.losses;
  if (!logits.wants_gradients() || logits.trains_head()) {
    logits.read(scorer(logits, predictions));
    return with_backward({losses.neg()}, logits.inputs(), {}, [=](const Tensors& grads) {
      return logits.differentiate(scorer(logits, predictions, grads[0].neg()));
    })[0];
  }
  // A row's gradient is then a multiple of one that is known now.
  const Tensors units =
      logits.differentiate(scorer(logits, predictions, losses.new_full(losses.sizes(), -1)));
  return with_backward({losses.neg()}, logits.inputs(), {}, [units](const Tensors& grads) {
    for (const Tensor& unit : units) {
      if (unit.defined()) unit.mul_(grads[0].unsqueeze(1));
    }
    return Tensors(units);
  })[0];
}

Divergence ChunkedBackend::divergence(const Context& context, const Tensor& hidden,
                                      const Head& head, const Teacher& teacher,
                                      const Tensor& weights) const {
  // Two vocabularies may be cut in different places, so here each rank sees whole rows.
  const std::optional<TpShard>& shard = head.projection.shard;
  Context halved = context;
  halved.logits_at_once /= shard ? 2 * shard->group->size() : 2;
  const Logits student(*this, halved, hidden, head);
  const Tensor scaled_weights = weights.mul(context.loss_scale);
  const Tensor by_row = weights.new_empty(weights.sizes());
  const auto compare = [&](int64_t first, const Tensor& chunk) {
    const auto own = [&](const Tensor& all) { return all.narrow(0, first, chunk.size(0)); };
    const Tensor taught = logits(context.for_inference(), own(teacher.hidden), teacher.head);
    const Tensor learned = shard ? gather_from_tp(*shard, chunk) : chunk;
    own(by_row).copy_(compare_logits(learned, taught, teacher, own(scaled_weights)));
    if (shard) chunk.copy_(learned.narrow(1, shard->first, chunk.size(1)));
  };
  return {weighted_total(context, student, student.differentiate(compare), by_row, weights),
          by_row};
}

}  // namespace hone::ops
