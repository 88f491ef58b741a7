#include <algorithm>

#include "hone/ops/backend.h"

namespace hone::ops {

CrossEntropy Backend::cross_entropy(const Context& context, const Tensor& hidden, const Head& head,
                                    const Tensor& targets, const Tensor& weights) const {
  const Tensor all = logits(context, hidden, head);
  const Tensor losses = all.log_softmax(-1).gather(1, targets.unsqueeze(1)).squeeze(1).neg();
  return {losses.dot(weights), losses.detach(), all.argmax(-1).eq(targets)};
}

Tensor Backend::log_probabilities(const Context& context, const Tensor& hidden, const Head& head,
                                  const Tensor& targets, double temperature) const {
  const Tensor all = logits(context, hidden, head).div(temperature).log_softmax(-1);
  return all.gather(1, targets.unsqueeze(1)).squeeze(1);
}

Tensor Backend::row_divergences(const Context& context, const Tensor& hidden, const Head& head,
                                const Teacher& teacher) {
  const int64_t shared = std::min(head.vocabulary(), teacher.head.vocabulary());
  const auto distribution = [&](const Tensor& all) {
    return all.narrow(1, 0, shared).div(teacher.temperature).log_softmax(-1);
  };
  Tensor from =
      distribution(logits(context.for_inference(), teacher.hidden, teacher.head).detach());
  Tensor to = distribution(logits(context, hidden, head));
  if (teacher.reverse) std::swap(from, to);
  return from.exp().mul(from.sub(to)).sum(1);
}

Divergence Backend::divergence(const Context& context, const Tensor& hidden, const Head& head,
                               const Teacher& teacher, const Tensor& weights) const {
  const Tensor by_row = row_divergences(context, hidden, head, teacher);
  return {by_row.dot(weights), by_row.detach()};
}

}  // namespace hone::ops
