#include "hone/model/blocks/recurrent.h"

#include <ATen/ops/stack.h>

namespace hone::model {

namespace {

enum StateSlot : size_t { kTails, kDeltaState, kStateSlots };

// Gives run(the tokens of each sequence, [sequences, shape...]), and keeps what it leaves there.
template <class Run>
Tensor with_states(const LayerPass& pass, StateSlot slot, at::IntArrayRef shape, const Tensor& x,
                   const Run& run) {
  const auto states = pass.batch.options.states;
  const int64_t length = pass.batch.tokens / std::ssize(states);
  Tensors each;
  for (ops::RecurrentState* state : states) {
    const Tensor& own = state->try_emplace(pass.index, kStateSlots).first->second[slot];
    each.push_back(own.defined() ? own : x.new_zeros(shape, at::kFloat));
  }
  if (length == 1) each.resize(x.size(0), Tensor(each[0]));  // For the padding.
  Tensor all = each.size() == 1 ? each[0].unsqueeze(0) : at::stack(each);
  Tensor out = run(length, all);
  for (int64_t i = 0; i < std::ssize(states); ++i) states[i]->at(pass.index)[slot] = all[i];
  return out;
}

}  // namespace

Tensor convolve(const LayerPass& pass, const Tensor& x, const Tensor& filter) {
  const ops::Context& context = pass.batch.context;
  const Tensor weight = filter.squeeze(1).t().to(at::kFloat);
  if (pass.batch.lineage) return ops::convolve(context, x, weight, pass.batch.lineage);
  return with_states(pass, kTails, {weight.size(0) - 1, x.size(1)}, x,
                     [&](int64_t length, Tensor& tails) {
                       return ops::resume_convolution(context, x, weight, length, tails);
                     });
}

Tensor delta_rule(const LayerPass& pass, const ops::DeltaInputs& inputs) {
  const ops::Context& context = pass.batch.context;
  if (pass.batch.lineage) return ops::delta_rule(context, inputs, pass.batch.lineage);
  const int64_t heads = inputs.heads();
  return with_states(pass, kDeltaState, {heads, inputs.key_size, inputs.value.size(1) / heads},
                     inputs.value, [&](int64_t length, Tensor& states) {
                       return ops::resume_delta_rule(context, inputs, length, states);
                     });
}

}  // namespace hone::model
