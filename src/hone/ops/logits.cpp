#include "hone/ops/logits.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "hone/base/error.h"
#include "hone/base/profile.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/autograd.h"
#include "hone/ops/cross_entropy.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/gpu/products.h"
#include "hone/ops/packed_weight.h"

namespace hone::ops {

namespace cpu = kernels::cpu;

namespace {

// A head's arithmetic on a chunk, for either kind of device. Each result replaces what `out` held.
class HeadProducts {
 public:
  HeadProducts(const Context& context, const Linear& head)
      : context_(context),
        head_(head),
        on_gpu_(head.weight.is_cpu() ? Tensor() : gpu::factor_of(context, head)) {}

  void logits(const Tensor& x, const Tensor& out) const {
    const profile::Zone zone("head");
    if (on_gpu_.defined()) {
      out.copy_(gpu::product(context_, x, on_gpu_.t()));
    } else {
      cpu::matmul(forward_term(matrix_of(x), head_), context_.precision, rows_of(out));
    }
  }

  // In place. `slopes`, if defined, gets the derivatives.
  void cap(const Tensor& chunk, const Tensor& slopes) const {
    if (!on_gpu_.defined()) {
      cpu::soft_cap(rows_of(chunk), head_.soft_cap, rows_of(slopes));
      return;
    }
    chunk.div_(head_.soft_cap).tanh_();
    if (slopes.defined()) slopes.fill_(1).addcmul_(chunk, chunk, -1);
    chunk.mul_(head_.soft_cap);
  }

  void input_grad(const Tensor& grad, const Tensor& out) const {
    const profile::Zone zone("head, input gradient");
    if (on_gpu_.defined()) {
      out.copy_(gpu::product(context_, grad, on_gpu_));
    } else {
      cpu::matmul(input_grad_term(matrix_of(grad), head_), context_.precision, rows_of(out));
    }
  }

  void weight_grad(const Tensor& x, const Tensor& chunk, const Tensor& out, bool adds) const {
    const profile::Zone zone("head, weight gradient");
    if (on_gpu_.defined()) {
      const Tensor term = head_.transposed ? gpu::product(context_, x.t(), chunk)
                                           : gpu::product(context_, chunk.t(), x);
      adds ? out.add_(term) : out.copy_(term);
    } else {
      cpu::matmul(weight_grad_term(matrix_of(x), matrix_of(chunk), head_), context_.precision,
                  rows_of(out), {1, adds ? rows_of(out) : kernels::Rows{}});
    }
  }

  void add_bias_grad(const Tensor& chunk, const Tensor& out) const {
    if (on_gpu_.defined()) {
      out.add_(chunk.sum(0));
    } else {
      cpu::add_column_sums(rows_of(chunk), floats_of(out));
    }
  }

 private:
  const Context& context_;
  const Linear& head_;
  Tensor on_gpu_;  // The weight, rounded once for all chunks.
};

}  // namespace

Logits::Logits(const Context& context, const Tensor& hidden, const Linear& head,
               int64_t most_at_once)
    : context_(context), hidden_(hidden), head_(head), most_at_once_(most_at_once) {
  require(!(head.adapter && head.adapter->magnitude), "a head has no DoRA");
  if (head.rows) replaced_ = linear(context, hidden, Linear{head.rows->values});
  if (head.share) {
    hidden_ = handed_out(*head.share->peers, hidden);
    if (head.rows) keep_own_rows();
  }
  if (!head.adapter) return;
  // An adapted head is a plain one, [W B], on the wider input [x, scale * x A^T].
  const Adapter& adapter = *head.adapter;
  const Tensor input = adapter_input(context, hidden_, adapter);
  hidden_ = at::cat({hidden_, linear(context, input, Linear{adapter.a}).mul(adapter.scale)}, 1);
  head_ = {.weight = at::cat({head.out_by_in().to(at::kFloat), adapter.b}, 1),
           .bias = head.bias,
           .rows = head_.rows,
           .soft_cap = head.soft_cap,
           .share = head.share};
}

void Logits::keep_own_rows() {
  const Tensor places = head_.rows->ids.sub(head_.share->first);
  const Tensor own = places.ge(0).logical_and(places.lt(head_.outputs())).nonzero().flatten();
  replaced_ = handed_out(*head_.share->peers, replaced_).index_select(1, own);
  head_.rows->ids = places.index_select(0, own);
}

bool Logits::wants_gradients() const {
  return c10::GradMode::is_enabled() && std::ranges::any_of(inputs(), is_trained);
}

bool Logits::trains_head() const { return is_trained(head_.weight) || is_trained(head_.bias); }

Tensors Logits::differentiate(const Visit& visit) const {
  Tensors grads;
  for (const Tensor& input : inputs()) {
    grads.push_back(is_trained(input) ? input.new_empty(input.sizes()) : Tensor());
  }
  sweep(visit, grads);
  return grads;
}

void Logits::sweep(const Visit& visit, const Tensors& grads) const {
  const at::NoGradGuard no_graph;
  const Tensor& hidden_grad = grads[0];
  const Tensor& replaced_grad = grads[1];
  const Tensor& weight_grad = grads[2];
  const Tensor& bias_grad = grads[3];
  if (bias_grad.defined()) bias_grad.zero_();
  const bool keeps_slopes = head_.soft_cap > 0 && std::ranges::any_of(grads, &Tensor::defined);
  const int64_t rows = hidden_.size(0);
  const int64_t vocabulary = head_.outputs();
  const int64_t most_rows = logit_rows(head_, most_at_once_ / (keeps_slopes ? 2 : 1));
  const int64_t chunk_rows = kernels::ceil_div(rows, kernels::ceil_div(rows, most_rows));
  // An odd number of cache lines: a vocabulary is often a multiple of the page size.
  const int64_t stride = (kernels::ceil_div(vocabulary, 16) | 1) * 16;
  const auto new_chunk = [&] {
    return hidden_.new_empty({chunk_rows, stride}).narrow(1, 0, vocabulary);
  };
  const Tensor buffer = new_chunk();
  const Tensor all_slopes = keeps_slopes ? new_chunk() : Tensor();
  const HeadProducts products(context_, head_);

  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, rows - first);
    const Tensor x = hidden_.narrow(0, first, count);
    const Tensor chunk = buffer.narrow(0, 0, count);
    const Tensor slopes = keeps_slopes ? all_slopes.narrow(0, 0, count) : Tensor();
    products.logits(x, chunk);
    if (head_.bias.defined()) chunk.add_(head_.bias);
    if (head_.rows) chunk.index_copy_(1, head_.rows->ids, replaced_.narrow(0, first, count));
    if (head_.soft_cap > 0) products.cap(chunk, slopes);

    visit(first, chunk);

    if (keeps_slopes) chunk.mul_(slopes);
    if (replaced_grad.defined()) {
      replaced_grad.narrow(0, first, count).copy_(chunk.index_select(1, head_.rows->ids));
    }
    if (head_.rows) chunk.index_fill_(1, head_.rows->ids, 0);
    if (hidden_grad.defined()) products.input_grad(chunk, hidden_grad.narrow(0, first, count));
    if (weight_grad.defined()) products.weight_grad(x, chunk, weight_grad, first > 0);
    if (bias_grad.defined()) products.add_bias_grad(chunk, bias_grad);
  }
}

Tensor weighted_total(const Context& context, const Logits& logits, Tensors ready,
                      const Tensor& losses, std::span<const float> weights) {
  const auto backward = [ready = std::move(ready),
                         scale = context.loss_scale](const Tensors& grads) {
    const double factor = grads[0].item<double>() / scale;
    for (const Tensor& grad : ready) {
      if (grad.defined() && factor != 1) grad.mul_(factor);
    }
    return ready;
  };
  // Not Tensor::dot, whose rounding depends on the number of threads.
  const Tensor on_cpu = losses.cpu();
  const Tensor total = losses.new_full(
      {}, std::inner_product(weights.begin(), weights.end(), floats_of(on_cpu), 0.0));
  return with_backward({total}, logits.inputs(), {}, backward)[0];
}

}  // namespace hone::ops
