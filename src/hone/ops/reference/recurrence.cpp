// The convolution, and the delta rule as products of whole chunks.

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <bit>
#include <cmath>

#include "hone/base/integers.h"
#include "hone/ops/autograd.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::ops {

namespace {

class ChunkedRule {
 public:
  ChunkedRule(const Backend& backend, int64_t size) : backend_(backend), size_(size) {}

  // The inputs are [sequences, chunks * size, width], and so is the result. `continues` is
  // [sequences, chunks], or undefined if no state starts anew.
  Tensor run(const DeltaInputs& inputs, const Tensor& continues, Tensor& state) const {
    const int64_t heads = inputs.strength.size(2);
    const int64_t key_heads = inputs.key.size(2) / inputs.key_size;
    const Tensor query = by_head(inputs.query, key_heads, heads);
    const Tensor key = by_head(inputs.key, key_heads, heads);
    const Tensor strength = by_head(inputs.strength, heads, heads);
    const Tensor is_seen = mask([](int64_t i, int64_t j) { return j <= i; });
    const Tensor logs = is_seen.matmul(by_head(inputs.log_decay, heads, heads));  // So far.
    const Tensor decay = logs.sub(logs.mT()).masked_fill(is_seen.eq(0), -INFINITY).exp();
    const Tensor last = logs.narrow(3, size_ - 1, 1);

    const Tensor strong_key = key.mul(strength);
    const Tensor inverse = inverse_of(strong_key.matmul(key.mT()).mul(decay));
    const Tensors values =
        inverse.matmul(by_head(inputs.value, heads, heads).mul(strength)).unbind(1);
    const Tensors probes = inverse.matmul(strong_key.mul(logs.exp())).unbind(1);
    const Tensors queries = query.mul(logs.exp()).unbind(1);
    const Tensors scores = query.matmul(key.mT()).mul(decay).unbind(1);
    const Tensors keys = key.mul(last.sub(logs).exp()).unbind(1);
    const Tensors survivals = last.exp().unbind(1);
    Tensors outputs;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (continues.defined()) state = state.mul(continues.select(1, i).view({-1, 1, 1, 1}));
      const Tensor written = values[i].sub(probes[i].matmul(state));
      outputs.push_back(queries[i].matmul(state).add(scores[i].matmul(written)));
      state = state.mul(survivals[i]).add(keys[i].mT().matmul(written));
    }
    return at::stack(outputs, 1).transpose(2, 3).flatten(3).flatten(1, 2);
  }

 private:
  // [sequences, chunks, heads, size, width of a head]
  Tensor by_head(const Tensor& x, int64_t own_heads, int64_t heads) const {
    return x.reshape({x.size(0), -1, size_, own_heads, 1, x.size(2) / own_heads})
        .expand({-1, -1, -1, -1, heads / own_heads, -1})
        .flatten(3, 4)
        .transpose(2, 3);
  }

  template <class Test>
  Tensor mask(const Test& test) const {
    std::vector<float> values(size_ * size_);
    for (int64_t i = 0; i < size_ * size_; ++i) values[i] = test(i / size_, i % size_) ? 1 : 0;
    return backend_.upload(float_tensor(values).view({size_, size_}));
  }

  // Of 1 plus the part of x below its diagonal, from blocks that double. The power series would be
  // shorter, but its terms cancel badly when keys are alike.
  Tensor inverse_of(const Tensor& x) const {
    Tensor inverse = mask([](int64_t i, int64_t j) { return i == j; });
    for (int64_t block = 1; block < size_; block *= 2) {
      const Tensor corners = x.mul(mask([block](int64_t i, int64_t j) {
        return i / (2 * block) == j / (2 * block) && i / block > j / block;
      }));
      inverse = inverse.sub(block == 1 ? corners : inverse.matmul(corners).matmul(inverse));
    }
    return inverse;
  }

  const Backend& backend_;
  int64_t size_;
};

}  // namespace

Tensor Backend::convolve(const Tensor& x, const Tensor& weight,
                         const std::shared_ptr<const Lineage>& lineage) const {
  const Tensors taps = weight.unbind(0);
  Tensor out = x.mul(taps.back());
  for (size_t i = 0; i + 1 < taps.size(); ++i) {
    const Tensor earlier = select_rows(x, lineage->earlier[i], lineage->lanes);
    out = out.add(earlier.mul(lineage->has_earlier[i]).mul(taps[taps.size() - 2 - i]));
  }
  return out;
}

// What lies between the inputs and the result is many times their size, and so is not kept.
Tensor Backend::delta_rule(const DeltaInputs& inputs,
                           const std::shared_ptr<const Lineage>& lineage) const {
  const auto run = [this, lineage, key_size = inputs.key_size](Tensors all) {
    const int64_t lanes = lineage->lanes;
    const int64_t heads = all.back().size(1);
    Tensor state = all[0].new_zeros({lanes, heads, key_size, all[2].size(1) / heads});
    for (Tensor& x : all) {
      x = select_rows(x, lineage->tokens_in_slots, lanes)
              .mul(lineage->is_filled)
              .unflatten(0, {lanes, -1});
    }
    const Tensor out =
        ChunkedRule(*this, kChunkTokens)
            .run(DeltaInputs{.key_size = key_size}.with(all), lineage->continues, state);
    return select_rows(out.flatten(0, 1), lineage->slots, lanes);
  };
  Tensors leaves = inputs.tensors();
  for (Tensor& leaf : leaves) leaf = leaf.detach();
  return with_backward({run(leaves)}, inputs.tensors(), {}, [run, leaves](const Tensors& grads) {
    const at::AutoGradMode with_graph(true);
    for (const Tensor& leaf : leaves) leaf.requires_grad_();
    run(leaves).backward(grads[0]);
    Tensors input_grads;
    for (const Tensor& leaf : leaves) input_grads.push_back(leaf.grad());
    return input_grads;
  })[0];
}

Tensor Backend::resume_delta_rule(const DeltaInputs& inputs, Tensor& states) const {
  const int64_t length = inputs.value.size(0) / states.size(0);
  const int64_t size = std::min<int64_t>(std::bit_ceil<uint64_t>(length), kChunkTokens);
  Tensors all = inputs.tensors();
  for (Tensor& x : all) {
    x = at::constant_pad_nd(x.unflatten(0, {-1, length}),
                            {0, 0, 0, round_up(length, size) - length});
  }
  return ChunkedRule(*this, size)
      .run(inputs.with(all), {}, states)
      .narrow(1, 0, length)
      .flatten(0, 1);
}

}  // namespace hone::ops
