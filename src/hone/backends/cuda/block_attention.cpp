#include <ATen/ops/arange.h>

#include <algorithm>

#include "hone/backends/cuda/blas.h"
#include "hone/backends/cuda/sequences.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {
namespace {

// Takes a block of queries at a time, with the keys that any of them sees. The backward pass
// computes each block's weights again.
class BlockAttention {
 public:
  BlockAttention(const Cuda& backend, const ops::Context& context, const Tensors& inputs,
                 const Sequences& sequences, const ops::AttentionShape& shape)
      : blas_(backend, context.precision),
        shape_(shape),
        heads_(inputs[0].size(1) / shape.head_size),
        groups_(inputs[1].size(1) / shape.head_size) {
    for (const Tensor& input : inputs) inputs_.push_back(blas_.rounded(input));
    if (!sequences.spans_on_device.defined())
      sequences.spans_on_device = backend.upload(ops::index_tensor(sequences.spans).view({2, -1}));
    spans_ = sequences.spans_on_device;
    if (context.drops(shape.dropout))
      noise_ = ops::attention_dropout_keys(context, heads_, shape).view({heads_, -1, 1});
    if (shape.sinks.defined()) sinks_ = shape.sinks.detach();
    divide(sequences.spans);
  }

  Tensor forward(at::ScalarType type) const {
    Tensor out = inputs_[0].new_empty(inputs_[0].sizes(), type);
    for (const Block& block : blocks_) {
      const Tensor weights = dropped(weights_of(scores_of(block), block), kept_in(block));
      put(blas_.batched_product(weights, keys_of(inputs_[2], block)), out, block);
    }
    return out;
  }

  Tensors backward(const Tensor& grad) const {
    Tensors grads;
    for (const Tensor& input : inputs_) grads.push_back(input.new_zeros(input.sizes(), at::kFloat));
    grads.push_back(sinks_.defined() ? sinks_.new_zeros({heads_}) : Tensor());
    for (const Block& block : blocks_) {
      const Tensor own = queries_of(grad, block);
      const Tensor scores = scores_of(block);
      const Tensor weights = weights_of(scores, block);
      const Tensor kept = kept_in(block);
      keys_of(grads[2], block).add_(blas_.batched_product(dropped(weights, kept).mT(), own));
      Tensor slopes = dropped(blas_.batched_product(own, keys_of(inputs_[2], block).mT()), kept);
      const Tensor means = slopes.mul(weights).sum(2, true);
      if (sinks_.defined())
        grads[3].add_(weights.sum(2, true).sub(1).mul(means).view({heads_, -1}).sum(1));
      slopes.sub_(means).mul_(weights).mul_(shape_.scale);
      if (shape_.soft_cap > 0) slopes.mul_(scores.div_(shape_.soft_cap).square_().neg_().add_(1));
      slopes = blas_.rounded(slopes);
      put(blas_.batched_product(slopes, keys_of(inputs_[1], block)), grads[0], block);
      keys_of(grads[1], block)
          .add_(blas_.batched_product(slopes.mT(), queries_of(inputs_[0], block)));
    }
    return grads;
  }

 private:
  struct Block {
    int64_t first_query, queries, first_key, keys;
  };

  void divide(std::span<const int32_t> spans) {
    // More would mostly add scores that the causal mask hides.
    constexpr int64_t kMostQueries = 512;
    const int64_t tokens = inputs_[0].size(0);
    const std::span own_keys = spans.subspan(tokens);
    for (int64_t first = 0; first < tokens; first += blocks_.back().queries) {
      int64_t begin = spans[first];
      if (shape_.window > 0) begin = std::max(begin, own_keys[first] + 1 - shape_.window);
      int64_t count = std::min(kMostQueries, tokens - first);
      const auto keys = [&] { return own_keys[first + count - 1] + 1 - begin; };
      while (count > 1 && heads_ * count * keys() > Cuda::kScoresAtOnce) count /= 2;
      blocks_.push_back({first, count, begin, keys()});
    }
  }

  // [groups, heads of a group * queries, head size]
  Tensor queries_of(const Tensor& x, const Block& block) const {
    return x.narrow(0, block.first_query, block.queries)
        .unflatten(1, {heads_, -1})
        .transpose(0, 1)
        .reshape({groups_, -1, shape_.head_size});
  }

  void put(const Tensor& values, const Tensor& all, const Block& block) const {
    all.narrow(0, block.first_query, block.queries)
        .unflatten(1, {heads_, -1})
        .copy_(values.view({heads_, block.queries, -1}).transpose(0, 1));
  }

  // [groups, keys, head size], as a view.
  Tensor keys_of(const Tensor& x, const Block& block) const {
    return x.narrow(0, block.first_key, block.keys).unflatten(1, {groups_, -1}).transpose(0, 1);
  }

  // [queries, keys]: how far each key lies after the first of a query's sequence (0), or after the
  // query (1).
  Tensor distances(const Block& block, int64_t from) const {
    return at::arange(block.first_key, block.first_key + block.keys, spans_.options())
        .sub(spans_[from].narrow(0, block.first_query, block.queries).unsqueeze(1));
  }

  Tensor scores_of(const Block& block) const {
    const Tensor scores =
        blas_.batched_product(queries_of(inputs_[0], block), keys_of(inputs_[1], block).mT());
    if (shape_.soft_cap == 0) return scores.mul_(shape_.scale);
    return scores.mul_(shape_.scale / shape_.soft_cap).tanh_().mul_(shape_.soft_cap);
  }

  Tensor weights_of(const Tensor& scores, const Block& block) const {
    const Tensor ahead = distances(block, 1);
    const Tensor hidden = ahead.gt(0).logical_or_(distances(block, 0).lt(0));
    if (shape_.window > 0) hidden.logical_or_(ahead.le(-shape_.window));
    return ops::attention_weights(
               scores.view({heads_, block.queries, -1}).masked_fill(hidden, -INFINITY), sinks_)
        .contiguous()
        .view(scores.sizes());
  }

  Tensor kept_in(const Block& block) const {
    if (!noise_.defined()) return {};
    return ops::dropout_mask(noise_.narrow(1, block.first_query, block.queries),
                             distances(block, 0), shape_.dropout)
        .view({groups_, -1, block.keys});
  }

  Tensor dropped(const Tensor& x, const Tensor& kept) const {
    return kept.defined() ? x.mul(kept).div_(1 - shape_.dropout) : x;
  }

  Blas blas_;
  ops::AttentionShape shape_;
  int64_t heads_, groups_;
  Tensors inputs_;
  Tensor spans_;
  Tensor sinks_;
  Tensor noise_;  // [heads, queries, 1]
  std::vector<Block> blocks_;
};

}  // namespace

Tensor attend_in_blocks(const Cuda& backend, const ops::Context& context, const Tensors& inputs,
                        const Sequences& sequences, const ops::AttentionShape& shape) {
  const BlockAttention attention(backend, context, inputs, sequences, shape);
  return ops::with_backward(
      {attention.forward(context.activation_type())},
      {inputs[0], inputs[1], inputs[2], shape.sinks}, {},
      [attention](const Tensors& grads) { return attention.backward(grads[0]); })[0];
}

}  // namespace hone::backends::cuda
