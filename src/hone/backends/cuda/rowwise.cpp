#include "hone/backends/cuda/backend.h"
#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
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
  return ops::with_backward({run(x, false)}, {x}, {}, [run](const Tensors& grads) -> Tensors {
    return {run(grads[0], true)};
  })[0];
}

}  // namespace

Tensor Cuda::norm(const Tensor& x, const ops::Norm& layer) const {
  if (!uses(Kernel::kNorm)) return Backend::norm(x, layer);
  const auto run = [x, layer](const Tensor& grad, const Tensor& weight_terms) {
    Tensor out = blank_like(x);
    launch(programs::Norm{strided(x), strided(grad), strided(out), strided(weight_terms), x.size(1),
                          address(layer.weight), address(layer.bias), static_cast<float>(layer.eps),
                          layer.kind == ops::NormKind::kLayer},
           x.size(0));
    return out;
  };
  return ops::with_backward({run({}, {})}, {x}, {layer.weight, layer.bias},
                            [run, layer](const Tensors& grads) -> Tensors {
                              const Tensor terms =
                                  ops::is_trained(layer.weight) ? blank_like(grads[0]) : Tensor();
                              const Tensor x_grad = run(grads[0], terms);
                              if (terms.defined())
                                ops::gradient_of(layer.weight).add_(terms.sum(0));
                              if (ops::is_trained(layer.bias))
                                ops::gradient_of(layer.bias).add_(grads[0].sum(0));
                              return {x_grad};
                            })[0];
}

Tensor Cuda::rotate(const Tensor& x, const ops::Rotation& rotation) const {
  if (!uses(Kernel::kRotate)) return Backend::rotate(x, rotation);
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

Tensor Cuda::activate(ops::Activation kind, const Tensor& x, const Tensor& up) const {
  if (!uses(Kernel::kActivate)) return Backend::activate(kind, x, up);
  const auto run = [=](const Tensor& grad, const Tensor& up_grad) {
    Tensor out = blank_like(x);
    launch(programs::Activate{strided(x), strided(up), strided(grad), strided(out),
                              strided(up_grad), x.size(1), kind},
           x.size(0));
    return out;
  };
  return ops::with_backward({run({}, {})}, {x, up}, {}, [=](const Tensors& grads) -> Tensors {
    const Tensor up_grad = blank_like(up);
    return {run(grads[0], up_grad), up_grad};
  })[0];
}

Tensor Cuda::dropout(const Tensor& x, const Tensor& keys, double rate) const {
  if (!uses(Kernel::kDropout)) return Backend::dropout(x, keys, rate);
  return linear_in(x, [keys, rate, width = x.size(1)](auto in, auto out, bool /*backward*/) {
    return programs::Dropout{in,
                             out,
                             width,
                             static_cast<const uint64_t*>(keys.const_data_ptr()),
                             ops::dropout_threshold(rate),
                             static_cast<float>(1 / (1 - rate))};
  });
}

void Cuda::softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                                 const std::optional<ops::TpShard>& shard) const {
  if (shard || !uses(Kernel::kCrossEntropy)) {
    ChunkedBackend::softmax_cross_entropy(chunk, predictions, shard);
    return;
  }
  const auto& [targets, weights, losses, correct, temperature] = predictions;
  launch(programs::CrossEntropy{strided(chunk), chunk.size(1), address<int32_t>(targets),
                                address(weights), address(losses), address<bool>(correct),
                                static_cast<float>(temperature)},
         chunk.size(0));
}

Tensor Cuda::dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const {
  if (!uses(Kernel::kExpand)) return Backend::dequantize(weight, type);
  const bool is_wide = type != at::kBFloat16;
  const Tensor out =
      weight.scales.new_empty({weight.rows, weight.cols}, is_wide ? at::kFloat : type);
  launch(programs::Expand{weight.matrix(), ops::kNf4Levels, is_wide ? address(out) : nullptr,
                          static_cast<uint16_t*>(out.data_ptr())},
         ceil_div(out.numel(), programs::kValuesPerBlock));
  return out.to(type);
}

Tensor Cuda::sum_of_squares(const Tensor& values) const {
  return values.detach().norm().to(at::kDouble).square();
}

void Cuda::adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
                 const Tensor& mean, const Tensor& variance) const {
  if (!uses(Kernel::kAdamW)) {
    Backend::adamw(step, grad, weight, mean, variance);
    return;
  }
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
         ceil_div(weight.numel(), programs::kValuesPerBlock));
}

}  // namespace hone::backends::cuda
