#include "hone/ops/batch.h"

#include <ATen/core/List.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::ops {

Batch::Batch(const Backend& backend, data::Batch on_host)
    : host(std::move(on_host)),
      segments(backend.place(host.segments, std::max<int64_t>(host.lanes, 1))),
      backend_(&backend) {
  require(host.size() > 0 && host.positions.size() == host.tokens.size(),
          "a batch of {} tokens has {} positions", host.size(), host.positions.size());
  const auto upload_with_mask = [&](std::span<const int32_t> values, Tensor& mask) {
    const Tensor all = index_tensor(values);
    if (host.lanes > 0) mask = backend.upload_by_lane(all.ne(data::kPadding));
    return backend.upload_by_lane(all.clamp_min_(0));
  };
  tokens = upload_with_mask(host.tokens, token_mask);
  positions = backend.upload_by_lane(index_tensor(host.positions));
  if (!host.noise.empty()) noise = backend.upload_by_lane(key_tensor(host.noise));
  const bool scores_all =
      host.lanes == 0 && std::ssize(host.scored) == host.size() &&
      std::ranges::adjacent_find(host.scored, std::greater_equal()) == host.scored.end();
  if (!scores_all) scored = backend.upload_by_lane(index_tensor(host.scored));
  if (host.targets.empty()) return;
  targets = backend.upload_by_lane(index_tensor(host.targets));
  rows = upload_with_mask(host.rows, prediction_mask);
}

Tensor Batch::at_predictions(const Tensor& by_token) const {
  return scored.defined() ? backend_->select_rows(by_token, scored, host.lanes) : by_token;
}

Tensor Batch::by_prediction(const Tensor& by_example) const {
  const Tensor values = by_example.index(c10::List<std::optional<Tensor>>({rows}));
  return prediction_mask.defined() ? values.mul(prediction_mask) : values;
}

// Not index_add(), which on a GPU adds in any order.
Tensor Batch::sum_by_example(const Tensor& values, int64_t examples) const {
  Tensor terms = values.to(at::kDouble);
  if (prediction_mask.defined()) terms = terms.mul(prediction_mask);
  return terms.new_zeros({examples})
      .index_put(c10::List<std::optional<Tensor>>({rows}), terms, /*accumulate=*/true);
}

Tensor Batch::upload_by_prediction(const std::function<double(int32_t, int64_t)>& value) const {
  std::vector<double> values(host.rows.size());
  for (const data::RowSpan& span : host.row_spans()) {
    for (int64_t i = 0; i < span.count; ++i) values[span.first + i] = value(span.row, i);
  }
  return backend_->upload_by_lane(double_tensor(values));
}

}  // namespace hone::ops
