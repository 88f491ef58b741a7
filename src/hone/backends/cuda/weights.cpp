#include <bit>

#include "hone/backends/cuda/launcher.h"
#include "hone/backends/cuda/merged_weights.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {

Tensor Cuda::dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const {
  Tensor out = weight.scales.new_empty({weight.rows, weight.cols}, type);
  dequantize(weight, out);
  return out;
}

void Cuda::dequantize(const ops::QuantizedWeight& weight, const Tensor& out) const {
  if (!uses(Kernel::kExpand)) {
    out.copy_(Backend::dequantize(weight, out.scalar_type()));
    return;
  }
  Launcher on;
  ops::QuantizedMatrix matrix = weight.matrix();
  matrix.codes = on.flat<uint8_t>(weight.codes);
  matrix.scales = on.flat<float>(weight.scales);
  const int block_bits = std::countr_zero<uint32_t>(on.width(matrix.block));
  on.launch(kernels::gpu::Expand{matrix, ops::kNf4Levels, block_bits, on.rows(out)}, weight.rows,
            weight.cols);
}

std::shared_ptr<const ops::PackedWeight> Cuda::pack(const ops::Context& context,
                                                    const ops::Weight& weight,
                                                    bool /*for_backward*/) const {
  const at::ScalarType type = ops::scalar_type_of(context.precision);
  if (weight.quantized || weight.values.scalar_type() == type) return nullptr;
  return std::make_shared<RoundedWeight>(weight.values.detach().to(type));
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
  Launcher on;
  const auto row_of = [&](const Tensor& values) { return on.rows(values.detach().view(-1)); };
  on.launch_flat(
      kernels::gpu::AdamW{
          weight.numel(), row_of(grad), row_of(weight), row_of(mean), row_of(variance),
          narrow(step.gradient_scale), narrow(1 - step.beta1), narrow(1 - step.beta2),
          narrow(step.eps), narrow(1 - step.learning_rate * step.weight_decay),
          narrow(step.learning_rate / correction(step.beta1)), narrow(correction(step.beta2))},
      weight.numel());
}

}  // namespace hone::backends::cuda
