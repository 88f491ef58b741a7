#include "hone/ops/autograd.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <utility>

#include "hone/base/error.h"

namespace hone::ops {
namespace {

class BackwardNode final : public torch::autograd::Node {
 public:
  BackwardNode(Backward backward, Tensors computed, Gradients layout)
      : backward_(std::move(backward)), computed_(std::move(computed)), layout_(layout) {}

 private:
  Tensors apply(Tensors&& grads) override {
    require(backward_ != nullptr, "a fused operation cannot be differentiated twice");
    for (size_t i = 0; i < grads.size(); ++i) {
      Tensor& grad = grads[i];
      if (!grad.defined()) grad = input_metadata(i).zeros_like();
      if (layout_ == Gradients::kContiguous || grad.stride(1) != 1 || grad.stride(0) < grad.size(1))
        grad = grad.contiguous();
    }
    Tensors input_grads = std::exchange(backward_, nullptr)(grads);
    for (const Tensor& parameter : std::exchange(computed_, {})) {
      input_grads.push_back(std::exchange(parameter.mutable_grad(), {}));
    }
    return input_grads;
  }

  Backward backward_;
  Tensors computed_;
  Gradients layout_;
};

// Whichever way this version of libtorch holds a node: 2.11 has a shared_ptr.
template <class Node, class... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace

Tensors with_backward(Tensors outputs, const Tensors& inputs, const Tensors& parameters,
                      Backward backward, Gradients layout) {
  const bool needed =
      std::ranges::any_of(inputs, is_trained) || std::ranges::any_of(parameters, is_trained);
  if (!needed || !c10::GradMode::is_enabled()) return outputs;
  // A parameter computed from others, such as 1 + w, must hand its gradient on to them.
  Tensors computed;
  for (const Tensor& parameter : parameters) {
    if (is_trained(parameter) && !parameter.is_leaf()) computed.push_back(parameter);
  }
  const auto node = make_node<BackwardNode>(std::move(backward), computed, layout);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs, computed));
  for (Tensor& output : outputs) {
    // A new handle: `backward` may hold the old one, which must not own the node in turn.
    output = output.tensor_data();
    torch::autograd::set_history(output, node);
  }
  return outputs;
}

Tensor gradient_of(const Tensor& parameter) {
  Tensor& gradient = parameter.mutable_grad();
  if (!gradient.defined()) gradient = parameter.new_zeros(parameter.sizes());
  return gradient;
}

Tensor recompute(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                 const Tensors& parameters) {
  Tensor output;
  {
    const at::NoGradGuard no_graph;
    output = function(x);
  }
  return with_backward({output}, {x}, parameters, [function, x](const Tensors& grads) -> Tensors {
    const at::AutoGradMode with_graph(true);
    const Tensor input = x.detach().requires_grad_(x.requires_grad());
    function(input).backward(grads[0]);
    return {input.grad()};
  })[0];
}

}  // namespace hone::ops
