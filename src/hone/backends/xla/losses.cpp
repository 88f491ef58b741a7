#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/loops.h"

namespace hone::backends::xla {
namespace {

// From a context, hidden rows, their head, and a tensor with a row for each, to tensors with a
// value for each.
using RowFunction =
    std::function<Tensors(const ops::Context&, const Tensor&, const ops::Head&, const Tensor&)>;

// Takes the rows in blocks, so that no device holds more logits than the context allows.
Tensors in_blocks(const ops::Context& context, const Tensor& hidden, const ops::Head& head,
                  const Tensor& other, const RowFunction& function) {
  const int64_t lanes =
      hidden.size(0) % context.backend->lanes() == 0 ? context.backend->lanes() : 1;
  const int64_t rows = hidden.size(0) / lanes;
  int64_t blocks = 1;
  while (rows / blocks * head.vocabulary() > context.logits_at_once && rows % (2 * blocks) == 0)
    blocks *= 2;
  if (blocks == 1) return function(context, hidden, head, other);

  Tensors blocked = {hidden, other};
  if (context.noise.defined()) blocked.push_back(context.noise);
  for (Tensor& all : blocked) all = to_blocks(all, lanes, blocks);
  const auto& [weight, bias, adapter, shard] = head.projection;
  Tensors parameters = {bias};
  if (adapter) parameters.insert(parameters.end(), {adapter->a, adapter->b});
  if (head.rows) parameters.push_back(head.rows->values);
  const auto on_block = [context, head, function](const Tensors& block, const Tensors& shared) {
    ops::Context own = context;
    if (block.size() > 2) own.noise = block[2];
    ops::Head gathered = head;
    gathered.projection.weight.values = shared[0];
    return function(own, by_lanes(block[0]), gathered, block[1]);
  };
  // The weight is gathered once, and not for each block.
  Tensors results = map_blocks(on_block, blocked,
                               {gathered_weight(context.precision, weight.values)}, parameters);
  for (Tensor& result : results) result = from_blocks(result, lanes);
  return results;
}

// Each target's log-probability, and whether it is the likeliest.
Tensors score_targets(const ops::Context& context, const Tensor& hidden, const ops::Head& head,
                      const Tensor& targets, double temperature) {
  return in_blocks(context, hidden, head, targets,
                   [temperature](const ops::Context& own, const Tensor& rows,
                                 const ops::Head& its_head, const Tensor& ids) -> Tensors {
                     const Tensor logits = ops::logits(own, rows, its_head);
                     const Tensor all =
                         (temperature == 1 ? logits : logits.div(temperature)).log_softmax(-1);
                     return {all.gather(1, ids.unsqueeze(1)).squeeze(1), logits.argmax(-1).eq(ids)};
                   });
}

}  // namespace

ops::CrossEntropy Xla::cross_entropy(const ops::Context& context, const Tensor& hidden,
                                     const ops::Head& head, const Tensor& targets,
                                     const Tensor& weights) const {
  const Tensors scores = score_targets(context, hidden, head, targets, 1);
  const Tensor losses = scores[0].neg();
  return {losses.dot(weights), losses.detach(), scores[1]};
}

Tensor Xla::log_probabilities(const ops::Context& context, const Tensor& hidden,
                              const ops::Head& head, const Tensor& targets,
                              double temperature) const {
  return score_targets(context, hidden, head, targets, temperature)[0];
}

ops::Divergence Xla::divergence(const ops::Context& context, const Tensor& hidden,
                                const ops::Head& head, const ops::Teacher& teacher,
                                const Tensor& weights) const {
  const auto compare = [this, teacher](const ops::Context& own, const Tensor& rows,
                                       const ops::Head& its_head, const Tensor& taught) -> Tensors {
    return {row_divergences(own, rows, its_head,
                            {taught, teacher.head, teacher.temperature, teacher.reverse})};
  };
  const Tensor by_row = in_blocks(context, hidden, head, teacher.hidden, compare)[0];
  return {by_row.dot(weights), by_row.detach()};
}

}  // namespace hone::backends::xla
