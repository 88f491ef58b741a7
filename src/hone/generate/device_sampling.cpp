#include "hone/generate/device_sampling.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/ops/host_tensors.h"

namespace hone::generate {
namespace {

bool needs_order(const Draw& draw) { return draw.sampling.top_k > 0 || draw.sampling.top_p < 1; }

// Each is [rows, 1].
struct Settings {
  Settings(const ops::Backend& backend, std::span<const Draw> draws, int64_t rows) {
    std::vector<float> all;
    for (int64_t row = 0; row < rows; ++row) {
      const Draw& draw = draws[std::min(row, std::ssize(draws) - 1)];
      const Sampling& own = draw.sampling;
      // Where a running sum never passes the share, the likeliest token is taken.
      const double its_share = own.temperature > 0 ? share_for(own, draw.index) : INFINITY;
      for (const double value :
           {double{sharpness_of(own)}, its_share, own.top_k > 0 ? 1.0 * own.top_k : INFINITY,
            own.top_p < 1 ? own.top_p : INFINITY, own.min_p, needs_order(draw) ? 1.0 : 0.0})
        all.push_back(static_cast<float>(value));
    }
    const Tensor table = backend.upload(ops::float_tensor(all).view({rows, -1}));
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

// [rows, 3]: a Choice's fields.
Tensor choices_from(const Tensor& logits, const Settings& settings, bool sorts) {
  const Tensor scaled = logits.sub(logits.amax(1, true)).mul(settings.sharpness);
  const Tensor weights = scaled.exp();
  const Tensor total = weights.sum(1, true);
  const Tensor tokens = draw_tokens(weights, logits.argmax(1, true), settings, sorts);
  const Tensor mean = weights.mul(scaled).masked_fill(weights.eq(0), 0).sum(1, true).div(total);
  return at::stack({tokens.to(at::kFloat), scaled.gather(1, tokens).sub(total.log()),
                    total.log().sub(mean).clamp_min(0)},
                   1);
}

}  // namespace

std::vector<Choice> choose_on_device(const ops::Backend& backend, Tensor logits,
                                     std::span<const Draw> draws) {
  std::vector<Draw> own(draws.begin(), draws.end());
  for (Draw& draw : own) {  // As on the host, a limit that cuts nothing leaves the order alone.
    if (draw.sampling.top_k >= logits.size(1)) draw.sampling.top_k = 0;
  }
  const Tensor all =
      choices_from(logits, {backend, own, logits.size(0)}, std::ranges::any_of(own, needs_order));
  logits.reset();  // A back end that records would otherwise have to keep them.
  const std::vector<double> values = backend.read({all})[0];
  std::vector<Choice> choices;
  for (const double* row = values.data(); choices.size() < draws.size(); row += 3) {
    if (!std::isfinite(row[1])) throw Error("the model's output is not finite; check its weights");
    choices.push_back(
        {static_cast<int32_t>(row[0]), static_cast<float>(row[1]), static_cast<float>(row[2])});
  }
  return choices;
}

}  // namespace hone::generate
