#include "hone/model/expert_exchange.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <bit>

#include "hone/base/profile.h"
#include "hone/ops/autograd.h"
#include "hone/ops/backend.h"

namespace hone::model {
namespace {

// The tensors that travel, each with a row for each route. Answers start likewise.
enum Column { kInputs, kGates, kGradients };

std::vector<int64_t> numbers_in(const Tensor& list) {
  return {list.const_data_ptr<int64_t>(), list.const_data_ptr<int64_t>() + list.numel()};
}

}  // namespace

// All that a rank must know to answer. Requests of one kind are answered together.
struct ExpertExchange::Kind {
  bool is_request = true;  // So that no kind's code is 0.
  bool is_backward = false;
  bool has_adapters = false;
  bool has_noise = false;
  uint8_t precision = 0;
  ops::IntegerProducts integers;
  uint8_t type = 0;  // Of the rows.

  int64_t code() const { return std::bit_cast<int64_t>(*this); }
};

struct ExpertExchange::Request {
  Kind kind;
  bool is_last = true;  // Of this rank's in this layer and pass.
  const ExpertMlps* mlps = nullptr;
  Tensors columns;  // With any noise at the end.
  Tensor counts;    // [experts], in main memory.
};

Tensor ExpertExchange::forward(const LayerPass& pass, const ExpertMlps& mlps,
                               const RoutedRows& rows, bool is_unread) {
  const Tensor noise = mlps.has_adapters() ? rows.context.noise : Tensor();
  const Kind kind{.has_adapters = mlps.has_adapters(),
                  .has_noise = noise.defined(),
                  .precision = static_cast<uint8_t>(rows.context.precision),
                  .integers = rows.context.integers,
                  .type = static_cast<uint8_t>(rows.x.scalar_type())};
  Request request{kind, !pass.is_recomputed, &mlps, {{}, rows.gates.detach()}, rows.counts.cpu()};
  if (noise.defined()) request.columns.push_back(noise);
  const auto backward = [this, request, remake = rows.remake](const Tensors& grads) mutable {
    request.kind.is_backward = request.is_last = true;
    request.columns[kInputs] = remake();
    request.columns.insert(request.columns.begin() + kGradients, grads[0]);
    return send(request);
  };
  request.columns[kInputs] = rows.x.detach();
  const Tensor y = is_unread ? rows.x.new_zeros(rows.x.sizes()) : send(request)[0];
  return ops::with_backward({y}, {rows.x, rows.gates}, mlps.tensors(), backward)[0];
}

void ExpertExchange::enter(int64_t layer, parallel::Direction /*direction*/) {
  open_ = layers_[layer] ? &*layers_[layer] : nullptr;
}

void ExpertExchange::leave(int64_t /*layer*/, parallel::Direction /*direction*/) {
  while (open_ != nullptr) take_turn(nullptr);
}

Tensors ExpertExchange::send(const Request& request) {
  require(open_ != nullptr, "experts were asked for outside their layer's turn");
  std::optional<Tensors> answer;
  while (!answer) answer = take_turn(&request);
  // Another kind may be left, which should not wait for this rank to reach the next layer.
  while (request.is_last && open_ != nullptr) take_turn(nullptr);
  return *answer;
}

std::optional<Tensors> ExpertExchange::take_turn(const Request* own) {
  const ExpertMlps& mlps = *open_;
  const Tensor header =
      own != nullptr ? at::cat({at::tensor(at::IntArrayRef{own->kind.code(), own->is_last ? 1 : 0}),
                                own->counts})
                     : at::zeros({2 + mlps.size()}, at::kLong);
  const Tensor headers = ranks_.all_gather(header);
  const Tensor codes = headers.select(1, 0);
  const auto chosen = codes.max().item<int64_t>();
  const Tensor takes_part = codes.eq(chosen).to(at::kLong);
  // Each rank has nothing more to ask, or asks for the last time now.
  if (codes.eq(0).logical_or(takes_part.mul(headers.select(1, 1))).all().item<bool>())
    open_ = nullptr;
  if (chosen == 0) return std::nullopt;
  const Tensor counts = headers.slice(1, 2).mul(takes_part.unsqueeze(1));
  if (own != nullptr && own->kind.code() == chosen) return exchange(*own, counts);
  Request idle = without_rows(std::bit_cast<Kind>(chosen));
  const ExpertMlps as_asked = idle.kind.has_adapters ? mlps : mlps.without_adapters();
  idle.mlps = &as_asked;
  exchange(idle, counts);
  return std::nullopt;
}

ExpertExchange::Request ExpertExchange::without_rows(const Kind& kind) const {
  const auto none = [&](at::IntArrayRef shape, at::ScalarType type) {
    return at::empty(shape, at::device(backend_.device()).dtype(type));
  };
  const Tensor rows = none({0, hidden_size_}, static_cast<at::ScalarType>(kind.type));
  Request request{.kind = kind, .columns = {rows, none({0, 1}, at::kFloat)}};
  if (kind.is_backward) request.columns.push_back(rows);
  if (kind.has_noise) request.columns.push_back(none({0}, at::kLong));
  return request;
}

Tensors ExpertExchange::exchange(const Request& request, const Tensor& counts) const {
  const Tensor by_rank = counts.unflatten(1, {ranks_.size(), -1});  // [from, to, its experts]
  const Tensor arriving = by_rank.select(1, ranks_.rank());
  const std::vector<int64_t> sent = numbers_in(by_rank[ranks_.rank()].sum(1));
  const std::vector<int64_t> received = numbers_in(arriving.sum(1));
  const auto all_to_all = [&](const Tensors& columns, const auto& out, const auto& in) {
    const profile::Zone zone("all-to-all");
    return ranks_.all_to_all(columns, out, in);
  };
  return all_to_all(compute(request, all_to_all(request.columns, sent, received), arriving),
                    received, sent);
}

Tensors ExpertExchange::compute(const Request& request, Tensors columns,
                                const Tensor& counts) const {
  const Kind& kind = request.kind;
  const auto answer_count = kind.is_backward ? 2 : 1;
  if (columns[kInputs].size(0) == 0) return {columns.begin(), columns.begin() + answer_count};
  // Rows arrive by rank and then by expert, and the products want them by expert alone.
  const auto [experts, order] = at::arange(counts.size(1), at::kLong)
                                    .repeat(counts.size(0))
                                    .repeat_interleave(counts.flatten())
                                    .sort(/*stable=*/std::optional(true), /*dim=*/0);
  const auto reorder = [&](Tensors& all, const Tensor& places) {
    const Tensor on_device = backend_.upload(places);
    for (Tensor& column : all) column = backend_.select_rows(column, on_device, 1);
  };
  reorder(columns, order);
  const int64_t first = ranks_.rank() * counts.size(1);
  ops::Context context{static_cast<ops::Precision>(kind.precision), &backend_};
  context.integers = kind.integers;
  if (kind.has_noise) context.noise = columns.back();
  const RoutedRows rows{.context = context,
                        .x = columns[kInputs].requires_grad_(kind.is_backward),
                        .gates = columns[kGates].requires_grad_(kind.is_backward),
                        .experts = backend_.upload(experts.add(first)),
                        .counts = backend_.upload(counts.sum(0)),
                        .first = first};
  const at::AutoGradMode with_graph(kind.is_backward);
  const Tensor y = request.mlps->forward(rows, /*is_unread=*/kind.is_backward);
  if (kind.is_backward) y.backward(columns[kGradients].to(y.scalar_type()));
  Tensors answer = kind.is_backward ? Tensors{rows.x.grad(), rows.gates.grad()}
                                    : Tensors{y.to(rows.x.scalar_type())};
  reorder(answer, order.argsort());
  return answer;
}

}  // namespace hone::model
