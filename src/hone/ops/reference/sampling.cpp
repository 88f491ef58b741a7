#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "hone/ops/backend.h"

namespace hone::ops {
namespace {

// SampleSettings' fields. Each is [rows, 1].
struct Settings {
  explicit Settings(const Tensor& table) {
    for (int64_t column = 0; Tensor* each : {&sharpness, &share, &top_k, &top_p, &min_p, &sorts})
      *each = table.narrow(1, column++, 1);
  }

  Tensor sharpness, share, top_k, top_p, min_p, sorts;
};

// [rows, 1]. The likeliest token weighs 1.
Tensor draw_tokens(Tensor weights, const Tensor& likeliest, const Settings& settings, bool sorts) {
  const auto last_of = [](const Tensor& sums) { return sums.narrow(1, -1, 1); };
  Tensor ids;
  if (sorts) {
    const auto [keys, order] = weights.mul(settings.sorts).sort(/*stable=*/true, 1, true);
    ids = order;
    const Tensor ranks = at::arange(weights.size(1), order.options());
    weights = keys.where(settings.sorts.gt(0), weights).masked_fill(ranks.ge(settings.top_k), 0);
    const Tensor sums = weights.cumsum(1);
    weights = weights.masked_fill(sums.sub(weights).ge(last_of(sums).mul(settings.top_p)), 0);
  }
  weights = weights.masked_fill(weights.lt(settings.min_p), 0);
  const Tensor sums = weights.cumsum(1);
  const Tensor is_past = sums.gt(last_of(sums).mul(settings.share)).logical_and(weights.gt(0));
  const Tensor first = is_past.to(at::kByte).argmax(1, true);
  return (sorts ? ids.gather(1, first) : first).where(is_past.any(1, true), likeliest);
}

}  // namespace

Tensor Backend::sample(const Tensor& logits, const Tensor& settings, bool sorts) const {
  const Settings own(settings);
  const Tensor scaled = logits.sub(logits.amax(1, true)).mul(own.sharpness);
  const Tensor weights = scaled.exp();
  const Tensor total = weights.sum(1, true);
  const Tensor tokens = draw_tokens(weights, logits.argmax(1, true), own, sorts);
  const Tensor mean = weights.mul(scaled).masked_fill(weights.eq(0), 0).sum(1, true).div(total);
  return at::cat({tokens.to(at::kFloat), scaled.gather(1, tokens).sub(total.log()),
                  total.log().sub(mean).clamp_min(0)},
                 1);
}

}  // namespace hone::ops
