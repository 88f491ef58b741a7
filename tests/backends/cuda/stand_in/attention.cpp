// libtorch's attention, as its documents describe it.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "device.h"
#include "hone/ops/autograd.h"

namespace hone::testing {
namespace {

// From the queries, the keys and the values, in fp32 on the CPU.
using Attend = std::function<Tensor(const Tensors&)>;

// Each is [..., heads, tokens, head size]. A query sees `left` keys before its own.
Tensor attend_causally(const Tensors& inputs, double scale, int64_t left) {
  const auto shared = [&](const Tensor& x) {
    return x.repeat_interleave(inputs[0].size(-3) / x.size(-3), -3);
  };
  const Tensor places = at::arange(inputs[1].size(-2));
  const Tensor age = places.slice(0, -inputs[0].size(-2)).unsqueeze(1).sub(places);
  return inputs[0]
      .matmul(shared(inputs[1]).mT())
      .mul(scale)
      .masked_fill(age.lt(0).logical_or(age.gt(left)), -INFINITY)
      .softmax(-1)
      .matmul(shared(inputs[2]));
}

// FlashAttention 2's backward pass is three kernels, and two sums where heads share keys.
Tensor as_one_operator(const std::string& name, const Tensors& given, const Attend& attend) {
  TORCH_CHECK(!is_capturing(), "the stand-in cannot capture attention");
  Tensors inputs;
  for (const Tensor& x : given) {
    TORCH_CHECK(!x.is_cpu() && x.element_size() == 2 && x.size(-1) % 8 == 0 && x.stride(-1) == 1 &&
                x.stride(-3) % 8 == 0 && x.storage_offset() % 8 == 0);
    inputs.push_back(x.detach());
  }
  const auto on_cpu = [inputs] {
    Tensors all;
    for (const Tensor& x : inputs) all.push_back(Memory::instance().on_cpu(x).to(at::kFloat));
    return all;
  };
  const Tensor out = at::empty_like(inputs[0]);
  launch(name, bytes_of(inputs) + bytes_of({out}),
         [&] { Memory::instance().on_cpu(out).copy_(attend(on_cpu())); });
  return ops::with_backward({out}, given, {}, [=](const Tensors& out_grads) {
    Tensors grads;
    for (const Tensor& x : inputs) grads.push_back(at::empty_like(x));
    for (int kernel = inputs[1].numel() < out.numel() ? 5 : 3; kernel > 1; --kernel)
      launch(name + " backward", 0, [] {});
    launch(name + " backward", 2 * bytes_of(inputs) + 2 * bytes_of({out}), [&] {
      const at::AutoGradMode with_graph(true);
      const Tensors leaves = on_cpu();
      for (const Tensor& leaf : leaves) leaf.requires_grad_();
      attend(leaves).backward(Memory::instance().on_cpu(out_grads[0]).to(at::kFloat));
      for (size_t i = 0; i < grads.size(); ++i)
        Memory::instance().on_cpu(grads[i]).copy_(leaves[i].grad());
    });
    return grads;
  })[0];
}

Tensors first_three(const std::vector<c10::IValue>& arguments) {
  return {arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toTensor()};
}

void give(const c10::OperatorHandle& op, torch::jit::Stack* stack, const Tensor& out) {
  stack->emplace_back(out);
  for (const c10::Argument& result : std::span(op.schema().returns()).subspan(1))
    result.type()->kind() == c10::TensorType::Kind ? stack->emplace_back(Tensor())
                                                   : stack->emplace_back(0);
}

void flash(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  TORCH_CHECK(arguments[0].toTensor().dim() == 3 && arguments[8].toBool());
  const auto lengths = [&](int ends, int longest) {
    const Tensor& borders = arguments[ends].toTensor();
    TORCH_CHECK(!borders.is_cpu() && borders.scalar_type() == at::kInt);
    const Tensor all = Memory::instance().on_cpu(borders).diff().to(at::kLong);
    TORCH_CHECK(all.max().item<int64_t>() == arguments[longest].toInt());
    return std::vector(all.const_data_ptr<int64_t>(), all.const_data_ptr<int64_t>() + all.numel());
  };
  const auto attend = [of_queries = lengths(3, 5), of_keys = lengths(4, 6),
                       scale = arguments[10].toDouble(),
                       left = arguments[11].toOptional<int64_t>()](const Tensors& inputs) {
    Tensors outputs = inputs[0].transpose(0, 1).split_with_sizes(of_queries, 1);
    const Tensors keys = inputs[1].transpose(0, 1).split_with_sizes(of_keys, 1);
    const Tensors values = inputs[2].transpose(0, 1).split_with_sizes(of_keys, 1);
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] =
          attend_causally({outputs[i], keys[i], values[i]}, scale, left.value_or(INT32_MAX));
    return at::cat(outputs, 1).transpose(0, 1);
  };
  give(op, stack, as_one_operator("flash attention", first_three(arguments), attend));
}

void cudnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const Tensors inputs = first_three(arguments);
  TORCH_CHECK(inputs[0].dim() == 4 && inputs[0].size(2) == inputs[1].size(2) &&
              arguments[4].toBool() && arguments[6].toBool());
  give(op, stack,
       as_one_operator("cuDNN attention", inputs,
                       [scale = arguments[8].toDouble()](const Tensors& x) {
                         return attend_causally(x, scale, INT32_MAX);
                       }));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, operators) {
  operators.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<flash>());
  operators.impl("_scaled_dot_product_cudnn_attention",
                 torch::CppFunction::makeFromBoxedFunction<cudnn>());
}

}  // namespace
}  // namespace hone::testing
