#include "hone/ops/losses.h"

#include <cmath>

#include "hone/base/error.h"
#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

void require_one_each(const Tensor& hidden, const Tensor& values, const char* what) {
  require(hidden.size(0) > 0 && hidden.size(0) == values.size(0), "{} rows have {} {}",
          hidden.size(0), values.size(0), what);
}

}  // namespace

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Head& head,
                           const Tensor& targets, const Tensor& weights) {
  require_one_each(hidden, targets, "targets");
  require_one_each(hidden, weights, "weights");
  return context.backend->cross_entropy(context, hidden, head, targets, weights);
}

Tensor log_probabilities(const Context& context, const Tensor& hidden, const Head& head,
                         const Tensor& targets, double temperature) {
  require_one_each(hidden, targets, "targets");
  return context.backend->log_probabilities(context, hidden, head, targets, temperature);
}

Divergence divergence(const Context& context, const Tensor& hidden, const Head& head,
                      const Teacher& teacher, const Tensor& weights) {
  require_one_each(hidden, teacher.hidden, "of the teacher");
  require_one_each(hidden, weights, "weights");
  return context.backend->divergence(context, hidden, head, teacher, weights);
}

// The KL from the uniform distribution is log(vocabulary) less the entropy.
Tensor entropy(const Context& context, const Tensor& hidden, const Head& head,
               const Tensor& weights, double temperature) {
  constexpr int64_t kWidth = 16;  // A multiple of what any back end's products ask for.
  const Head uniform{
      {{.values = weights.new_zeros({head.vocabulary(), kWidth}), .stays_wide = true}}};
  const Teacher teacher{hidden.new_zeros({hidden.size(0), kWidth}), uniform, temperature,
                        /*reverse=*/true};
  const Tensor most = weights.sum().mul(std::log(head.vocabulary()));
  return most.sub(divergence(context, hidden, head, teacher, weights).total);
}

}  // namespace hone::ops
