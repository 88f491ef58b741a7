#include "hone/ops/cross_entropy.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "hone/base/error.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/autograd.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/packed_weight.h"
#include "hone/ops/reference.h"

namespace hone::ops {
namespace {

namespace cpu = kernels::cpu;

CrossEntropy fused(const Context& context, const Tensor& hidden, const Linear& head,
                   std::span<const int32_t> targets, std::span<const float> weights,
                   int64_t most_logits) {
  const int64_t rows = hidden.size(0);
  const int64_t vocabulary = head.outputs();
  const auto gradient_for = [](const Tensor& input) {
    return c10::GradMode::is_enabled() && input.requires_grad() ? new_floats_like(input) : Tensor();
  };
  const Tensor hidden_grad = gradient_for(hidden);
  const Tensor weight_grad = gradient_for(head.weight);
  const bool wants_gradients = hidden_grad.defined() || weight_grad.defined();
  const Tensor scaled_weights = float_tensor(weights).mul_(context.loss_scale);
  const Tensor losses = new_floats({rows});
  const Tensor correct = losses.new_empty({rows}, at::kBool);

  const int64_t chunks = kernels::ceil_div(rows, std::max<int64_t>(most_logits / vocabulary, 1));
  const int64_t chunk_rows = kernels::ceil_div(rows, chunks);
  // An odd number of cache lines: a vocabulary is often a multiple of the page size.
  const int64_t stride = (kernels::ceil_div(vocabulary, 16) | 1) * 16;
  const Tensor buffer = new_floats({chunk_rows, stride});
  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, rows - first);
    const kernels::Matrix x = matrix_of(hidden).row_range(first, count);
    const kernels::Rows logits{floats_of(buffer), count, vocabulary, stride};
    cpu::matmul(forward_term(x, head), context.precision, logits);
    cpu::softmax_cross_entropy(
        logits, {&targets[first], wants_gradients ? floats_of(scaled_weights) + first : nullptr,
                 floats_of(losses) + first, correct.data_ptr<bool>() + first});
    if (hidden_grad.defined()) {
      cpu::matmul(input_grad_term(logits.matrix(), head), context.precision,
                  rows_of(hidden_grad).row_range(first, count));
    }
    if (weight_grad.defined()) {
      cpu::matmul(weight_grad_term(x, logits.matrix(), head), context.precision,
                  rows_of(weight_grad), {1, first > 0 ? rows_of(weight_grad) : kernels::Rows{}});
    }
  }

  const auto backward = [=, scale = context.loss_scale](const Tensors& grads) {
    const double factor = grads[0].item<double>() / scale;
    Tensors ready = {hidden_grad, weight_grad};
    for (const Tensor& grad : ready) {
      if (grad.defined() && factor != 1) grad.mul_(factor);
    }
    return ready;
  };
  // Not Tensor::dot, whose rounding depends on the number of threads.
  const Tensor total = losses.new_full(
      {}, std::inner_product(weights.begin(), weights.end(), floats_of(losses), 0.0));
  return {with_backward({total}, {hidden, head.weight}, {}, backward)[0], losses, correct};
}

}  // namespace

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights,
                           int64_t most_logits) {
  require(!targets.empty() && hidden.size(0) == std::ssize(targets) &&
              targets.size() == weights.size() && !head.bias.defined(),
          "cross_entropy: {} rows, {} targets, {} weights", hidden.size(0), targets.size(),
          weights.size());
  const auto [lowest, highest] = std::ranges::minmax(targets);
  require(lowest >= 0 && highest < head.outputs(), "cross_entropy: a target is not a token id");
  if (!context.fuses(hidden))
    return reference::cross_entropy(context, hidden, head, targets, weights);
  if (!head.adapter) return fused(context, hidden, head, targets, weights, most_logits);

  // An adapted head is a plain one, [W B], on the wider input [x, scale * x A^T].
  const Adapter& adapter = *head.adapter;
  const Tensor input = dropout(context, hidden, adapter.dropout, adapter.site);
  const Tensor narrow = linear(context, input, Linear{adapter.a}).mul(adapter.scale);
  const Linear wider{at::cat({head.out_by_in().to(at::kFloat), adapter.b}, 1)};
  return fused(context, at::cat({hidden, narrow}, 1), wider, targets, weights, most_logits);
}

}  // namespace hone::ops
