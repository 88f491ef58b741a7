#include "hone/ops/chunked/logits.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/autograd.h"

namespace hone::ops {

int64_t chunk_rows(const Linear& projection, int64_t logits_at_once) {
  // The same on all ranks, whose shards may differ by a row.
  const auto& shard = projection.shard;
  const int64_t width = shard ? ceil_div(shard->whole, shard->group->size()) : projection.outputs();
  const int64_t most = std::max<int64_t>(logits_at_once / width, 1);
  return is_trained(projection.weight.values) ? most
                                              : std::max(most / 2, std::min<int64_t>(most, 128));
}

Logits::Logits(const ChunkedBackend& backend, const Context& context, const Tensor& hidden,
               const Head& head)
    : backend_(backend),
      context_(context.for_head().with_fp32_results()),
      hidden_(hidden),
      head_(head) {
  const auto& [weight, bias, adapter, part] = head.projection;
  require(!(adapter && adapter->magnitude), "a head has no DoRA");
  if (head.rows) replaced_ = linear(context_, hidden, Linear{{head.rows->values}});
  if (part) {
    hidden_ = copy_to_tp(*part->group, hidden);
    if (head.rows) keep_own_rows();
  }
  if (!adapter) return;
  // An adapted head is a plain one, [W B], on the wider input [x, scale * x A^T].
  const Tensor input = adapter_input(context, hidden_, *adapter);
  hidden_ =
      at::cat({hidden_, linear(context_, input, Linear{{adapter->a}}).mul(adapter->scale)}, 1);
  const Tensor joined = at::cat({weight.out_by_in().to(at::kFloat), adapter->b}, 1);
  head_.projection = {{.values = joined, .stays_wide = weight.stays_wide}, bias, {}, part};
}

void Logits::keep_own_rows() {
  const Tensor places = head_.rows->ids.sub(shard()->first);
  const Tensor own =
      places.ge(0).logical_and(places.lt(head_.projection.outputs())).nonzero().flatten();
  replaced_ = copy_to_tp(*shard()->group, replaced_).index_select(1, own);
  head_.rows->ids = places.index_select(0, own);
}

bool Logits::wants_gradients() const {
  return c10::GradMode::is_enabled() && std::ranges::any_of(inputs(), is_trained);
}

bool Logits::trains_head() const {
  return is_trained(head_.projection.weight.values) || is_trained(head_.projection.bias);
}

Tensors Logits::differentiate(const Visit& visit, bool may_round) const {
  Tensors grads;
  for (const Tensor& input : inputs())
    grads.push_back(is_trained(input) ? input.new_empty(input.sizes()) : Tensor());
  const bool is_plain =
      !shard() && !head_.rows && head_.soft_cap == 0 && !head_.projection.bias.defined();
  sweep(visit, grads,
        may_round && is_plain ? backend_.rounded_logits_type(context_.precision) : at::kFloat);
  return grads;
}

void Logits::sweep(const Visit& visit, const Tensors& grads, at::ScalarType type) const {
  const at::NoGradGuard no_graph;
  const Linear& projection = head_.projection;
  const Tensor& hidden_grad = grads[0];
  const Tensor& replaced_grad = grads[1];
  const Tensor& weight_grad = grads[2];
  const Tensor& bias_grad = grads[3];
  if (bias_grad.defined()) bias_grad.zero_();
  const bool keeps_slopes = head_.soft_cap > 0 && std::ranges::any_of(grads, &Tensor::defined);
  const int64_t rows = hidden_.size(0);
  const int64_t vocabulary = projection.outputs();
  const int64_t at_once =
      context_.logits_at_once * backend_.chunk_factor() / (keeps_slopes ? 2 : 1);
  const int64_t each = backend_.even_chunk(rows, chunk_rows(projection, at_once));
  const int64_t stride = backend_.chunk_stride(vocabulary);
  const auto new_chunk = [&] {
    return hidden_.new_empty({each, stride}, type).narrow(1, 0, vocabulary);
  };
  const Tensor buffer = new_chunk();
  const Tensor all_slopes = keeps_slopes ? new_chunk() : Tensor();
  const auto products = backend_.head_products(context_, projection.weight);

  for (int64_t first = 0; first < rows; first += each) {
    const int64_t count = std::min(each, rows - first);
    const Tensor x = hidden_.narrow(0, first, count);
    const Tensor chunk = buffer.narrow(0, 0, count);  // [count, vocabulary]
    const Tensor slopes = keeps_slopes ? all_slopes.narrow(0, 0, count) : Tensor();
    products->logits(x, chunk);
    if (projection.bias.defined()) chunk.add_(projection.bias);
    if (head_.rows) chunk.index_copy_(1, head_.rows->ids, replaced_.narrow(0, first, count));
    if (head_.soft_cap > 0) backend_.cap_logits(chunk, head_.soft_cap, slopes);

    visit(first, chunk);

    if (keeps_slopes) chunk.mul_(slopes);
    if (replaced_grad.defined())
      replaced_grad.narrow(0, first, count).copy_(chunk.index_select(1, head_.rows->ids));
    if (head_.rows) chunk.index_fill_(1, head_.rows->ids, 0);
    if (hidden_grad.defined()) products->input_grad(chunk, hidden_grad.narrow(0, first, count));
    if (weight_grad.defined()) products->weight_grad(x, chunk, weight_grad, first > 0);
    if (bias_grad.defined()) backend_.add_column_sums(chunk, bias_grad);
  }
}

}  // namespace hone::ops
