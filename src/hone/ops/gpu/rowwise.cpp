#include "hone/ops/gpu/rowwise.h"

#include <ATen/ops/from_blob.h>

#include "hone/base/error.h"
#include "hone/ops/autograd.h"

namespace hone::ops::gpu {
namespace {

namespace programs = kernels::gpu;

template <class T = float>
T* address(const Tensor& tensor) {
  require(!tensor.defined() || (!tensor.is_cpu() && tensor.is_contiguous()),
          "a GPU kernel needs a contiguous tensor on the GPU");
  return tensor.defined() ? tensor.data_ptr<T>() : nullptr;
}

programs::Strided strided(const Tensor& rows) {
  if (!rows.defined()) return {};
  require(!rows.is_cpu() && (rows.stride(1) == 1 || rows.size(1) == 1),
          "a GPU kernel needs contiguous rows on the GPU");
  return {rows.data_ptr<float>(), rows.stride(0)};
}

Tensor blank_like(const Tensor& x) { return x.defined() ? x.new_empty(x.sizes()) : x; }

void launch(const programs::Program& program, int64_t blocks) {
  if (blocks > 0) driver()->launch(program, blocks);
}

// apply(x, out, false) is linear in x, and its backward pass is apply(grad, out, true).
template <class Apply>
Tensor linear_in(const Tensor& x, Apply apply) {
  const auto run = [apply = std::move(apply)](const Tensor& input, bool backward) {
    Tensor out = blank_like(input);
    launch(apply(strided(input), strided(out), backward), input.size(0));
    return out;
  };
  return with_backward({run(x, false)}, {x}, {},
                       [run](const Tensors& grads) -> Tensors { return {run(grads[0], true)}; })[0];
}

}  // namespace

Tensor norm(const Tensor& x, const Norm& layer) {
  const auto run = [x, layer](const Tensor& grad, const Tensor& weight_terms) {
    Tensor out = blank_like(x);
    launch(programs::Norm{strided(x), strided(grad), strided(out), strided(weight_terms), x.size(1),
                          address(layer.weight), address(layer.bias), static_cast<float>(layer.eps),
                          layer.kind == NormKind::kLayer},
           x.size(0));
    return out;
  };
  return with_backward({run({}, {})}, {x}, {layer.weight, layer.bias},
                       [run, layer](const Tensors& grads) -> Tensors {
                         const Tensor terms =
                             is_trained(layer.weight) ? blank_like(grads[0]) : Tensor();
                         const Tensor x_grad = run(grads[0], terms);
                         if (terms.defined()) gradient_of(layer.weight).add_(terms.sum(0));
                         if (is_trained(layer.bias)) gradient_of(layer.bias).add_(grads[0].sum(0));
                         return {x_grad};
                       })[0];
}

Tensor rotate(const Tensor& x, const Rotation& rotation) {
  return linear_in(x, [rotation, width = x.size(1)](auto in, auto out, bool backward) {
    const int64_t pairs = rotation.cos.size(1);
    return programs::Rotate{in,
                            out,
                            strided(rotation.cos),
                            strided(rotation.sin),
                            width,
                            std::max(rotation.head_size, 2 * pairs),
                            pairs,
                            backward ? -1.F : 1.F};
  });
}

Tensor activate(Activation kind, const Tensor& x, const Tensor& up) {
  const auto run = [=](const Tensor& grad, const Tensor& up_grad) {
    Tensor out = blank_like(x);
    launch(programs::Activate{strided(x), strided(up), strided(grad), strided(out),
                              strided(up_grad), x.size(1), kind},
           x.size(0));
    return out;
  };
  return with_backward({run({}, {})}, {x, up}, {}, [=](const Tensors& grads) -> Tensors {
    const Tensor up_grad = blank_like(up);
    return {run(grads[0], up_grad), up_grad};
  })[0];
}

Tensor dropout(const Tensor& x, std::span<const uint64_t> keys, double rate) {
  const Tensor placed =
      at::from_blob(const_cast<uint64_t*>(keys.data()), {std::ssize(keys)}, at::kLong)
          .to(x.device());
  return linear_in(x, [placed, rate, width = x.size(1)](auto in, auto out, bool /*backward*/) {
    return programs::Dropout{in,
                             out,
                             width,
                             static_cast<const uint64_t*>(placed.const_data_ptr()),
                             kernels::dropout_threshold(rate),
                             static_cast<float>(1 / (1 - rate))};
  });
}

void softmax_cross_entropy(const Tensor& logits, const Predictions& predictions) {
  const auto& [targets, weights, losses, correct, temperature] = predictions;
  launch(programs::CrossEntropy{strided(logits), logits.size(1), address<int32_t>(targets),
                                address(weights), address(losses), address<bool>(correct),
                                static_cast<float>(temperature)},
         logits.size(0));
}

void expand(const kernels::QuantizedMatrix& matrix, const Tensor& out) {
  const bool is_wide = out.scalar_type() == at::kFloat;
  launch(programs::Expand{matrix, kernels::kNf4Levels, is_wide ? address(out) : nullptr,
                          static_cast<uint16_t*>(out.data_ptr())},
         kernels::ceil_div(out.numel(), programs::kValuesPerBlock));
}

void adamw(const kernels::AdamWStep& step, const Tensor& grad, const Tensor& weight,
           const Tensor& mean, const Tensor& variance) {
  const auto correction = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(step.step));
  };
  const auto narrow = [](double number) { return static_cast<float>(number); };
  launch(programs::AdamW{weight.numel(), address(grad), address(weight), address(mean),
                         address(variance), narrow(step.gradient_scale), narrow(1 - step.beta1),
                         narrow(1 - step.beta2), narrow(step.eps),
                         narrow(1 - step.learning_rate * step.weight_decay),
                         narrow(step.learning_rate / correction(step.beta1)),
                         narrow(correction(step.beta2))},
         kernels::ceil_div(weight.numel(), programs::kValuesPerBlock));
}

}  // namespace hone::ops::gpu
