#include <numeric>

#include "hone/backends/cuda/launcher.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

namespace gpu = kernels::gpu;

constexpr auto kRowsApart = ops::Gradients::kRowsApart;

Tensor in_fp32(const Tensor& x) { return x.defined() ? x.to(at::kFloat) : x; }

// The sum over the rows of left * right.
Tensor column_sums(const Tensor& left, const Tensor& right) {
  const int64_t tiles = ceil_div(left.size(0), gpu::ColumnSums::kRows);
  const Tensor parts = left.new_empty({tiles, left.size(1)}, at::kFloat);
  Launcher on;
  on.launch(gpu::ColumnSums{on.rows(left), on.rows(right), on.rows(parts), left.size(0),
                            on.width(left.size(1))},
            tiles, left.size(1));
  return parts.sum(0);
}

std::vector<int64_t> widths_of(const Tensors& parts) {
  std::vector<int64_t> widths;
  for (const Tensor& part : parts) widths.push_back(part.size(1));
  return widths;
}

// Side by side in one matrix, as the backward pass of their product wants its gradients.
Tensors new_parts(SpareColumns& spare, const Tensors& like) {
  const std::vector<int64_t> widths = widths_of(like);
  return spare.new_rows(like[0], std::reduce(widths.begin(), widths.end()), like[0].scalar_type())
      .split_with_sizes(widths, 1);
}

Tensors rotated(SpareColumns& spare, const Tensors& inputs, const ops::Rotation& rotation,
                float sign) {
  Tensors outputs = new_parts(spare, inputs);
  Launcher on;
  const int pairs = on.width(rotation.cos.size(1));
  gpu::Rotate program{.cos = on.rows(rotation.cos),
                      .sin = on.rows(rotation.sin),
                      .head_size = on.width(std::max<int64_t>(rotation.head_size, 2 * pairs)),
                      .sign = sign};
  for (size_t i = 0; i < inputs.size(); ++i) {
    program.parts.at(i) = {on.rows(inputs[i]), on.rows(outputs[i]), on.width(inputs[i].size(1)),
                           i < 2 ? pairs : 0};
  }
  on.launch(program, inputs[0].size(0), inputs[0].size(1));
  return outputs;
}

}  // namespace

Tensor Cuda::norm(const ops::Context& context, const Tensor& x, const ops::Norm& layer) const {
  if (!uses(Kernel::kNorm)) return Backend::norm(context, in_fp32(x), layer);
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1);
  const bool centres = layer.kind == ops::NormKind::kLayer;
  const at::ScalarType type = context.activation_type();
  // Only what comes from the residual stream goes on to a product.
  const Tensor out = x.scalar_type() == at::kFloat ? spare_columns_->new_rows(x, width, type)
                                                   : x.new_empty(x.sizes(), type);
  const bool keeps = c10::GradMode::is_enabled();
  const Tensor unit = keeps ? x.new_empty(x.sizes(), type) : Tensor();
  const Tensor scales = keeps ? x.new_empty({rows}, at::kFloat) : Tensor();
  Launcher on;
  on.launch(
      gpu::Norm{on.rows(x), on.rows(layer.weight), on.rows(layer.bias), on.rows(out), on.rows(unit),
                on.flat<float>(scales), on.width(width), static_cast<float>(layer.eps), centres},
      rows, width);
  const auto backward = [=, x_type = x.scalar_type()](const Tensors& grads) -> Tensors {
    const Tensor x_grad = unit.new_empty(unit.sizes(), x_type);
    Launcher back;
    back.launch(
        gpu::NormBackward{back.rows(unit), back.rows(layer.weight), back.rows(grads[0]),
                          back.rows(x_grad), back.flat<float>(scales), back.width(width), centres},
        rows, width);
    if (ops::is_trained(layer.weight))
      ops::gradient_of(layer.weight).add_(column_sums(grads[0], unit));
    if (ops::is_trained(layer.bias))
      ops::gradient_of(layer.bias).add_(grads[0].sum(0, false, at::kFloat));
    return {x_grad};
  };
  return ops::with_backward({out}, {x}, {layer.weight, layer.bias}, backward, kRowsApart)[0];
}

Tensors Cuda::rotate_projections(const Tensors& projections, const ops::Rotation& rotation) const {
  if (!uses(Kernel::kRotate)) return Backend::rotate_projections(projections, rotation);
  return ops::with_backward(
      rotated(*spare_columns_, projections, rotation, 1), projections, {},
      [this, rotation](const Tensors& grads) {
        return rotated(*spare_columns_, grads, rotation, -1);
      },
      kRowsApart);
}

Tensor Cuda::activate(ops::Activation kind, const Tensor& x, const Tensor& up) const {
  if (!uses(Kernel::kActivate)) return Backend::activate(kind, in_fp32(x), in_fp32(up));
  const auto run = [=, this](const Tensor& grad) {
    Tensors outputs =
        new_parts(*spare_columns_, grad.defined() && up.defined() ? Tensors{x, up} : Tensors{x});
    outputs.resize(2);
    Launcher on;
    on.launch(gpu::Activate{on.rows(x), on.rows(up), on.rows(grad), on.rows(outputs[0]),
                            on.rows(outputs[1]), on.width(x.size(1)), kind},
              x.size(0), x.size(1));
    return outputs;
  };
  return ops::with_backward(
      {run({})[0]}, {x, up}, {}, [run](const Tensors& grads) { return run(grads[0]); },
      kRowsApart)[0];
}

Tensor Cuda::dropout(const Tensor& x, const Tensor& keys, double rate) const {
  if (!uses(Kernel::kDropout)) return Backend::dropout(x, keys, rate);
  const auto run = [keys, rate](const Tensors& inputs) -> Tensors {
    const Tensor out = inputs[0].new_empty(inputs[0].sizes());
    Launcher on;
    on.launch(gpu::Dropout{on.rows(inputs[0]), on.rows(out), on.width(out.size(1)),
                           on.flat<uint64_t>(keys), ops::dropout_threshold(rate),
                           static_cast<float>(1 / (1 - rate))},
              out.size(0), out.size(1));
    return {out};
  };
  return ops::with_backward(run({x}), {x}, {}, run, kRowsApart)[0];
}

Tensor Cuda::random_bits(const Tensor& keys, uint64_t first, int64_t count) const {
  if (!uses(Kernel::kDropout)) return Backend::random_bits(keys, first, count);
  Tensor out = keys.new_empty({count * keys.numel()});
  Launcher on;
  on.launch_flat(
      gpu::RandomBits{on.flat<uint64_t>(keys), on.flat<uint64_t>(out), keys.numel(), count, first},
      out.numel());
  return out;
}

}  // namespace hone::backends::cuda
