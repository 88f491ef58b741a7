#include "hone/backends/cuda/launcher.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

namespace gpu = kernels::gpu;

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

// The norm, and x again if it `skips`.
Tensors normed(SpareColumns& spare, const ops::Context& context, const Tensor& x,
               const ops::Norm& layer, bool skips) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1);
  const bool centres = layer.kind == ops::NormKind::kLayer;
  const at::ScalarType type = context.activation_type();
  // Only what comes from the residual stream goes on to a product.
  const Tensor out =
      x.scalar_type() == at::kFloat ? spare.new_rows(x, width, type) : x.new_empty(x.sizes(), type);
  const bool keeps = c10::GradMode::is_enabled();
  const Tensor unit = keeps ? x.new_empty(x.sizes(), type) : Tensor();
  const Tensor scales = keeps ? x.new_empty({rows}, at::kFloat) : Tensor();
  Launcher on;
  on.launch(
      gpu::Norm{on.rows(x), on.rows(layer.weight), on.rows(layer.bias), on.rows(out), on.rows(unit),
                on.flat<float>(scales), on.width(width), static_cast<float>(layer.eps), centres},
      rows, width);
  const auto backward = [=, &spare, x_type = x.scalar_type()](const Tensors& grads) -> Tensors {
    const Tensor x_grad = unit.new_empty(unit.sizes(), x_type);
    // The product that ends the branch before this one reads the stream's gradient next.
    const Tensor rounded = skips && type != x_type ? spare.new_twin(x_grad, type) : Tensor();
    Launcher back;
    back.launch(
        gpu::NormBackward{back.rows(unit), back.rows(layer.weight), back.rows(grads[0]),
                          back.rows(skips ? grads[1] : Tensor()), back.rows(x_grad),
                          back.rows(rounded), back.flat<float>(scales), back.width(width), centres},
        rows, width);
    if (ops::is_trained(layer.weight))
      ops::gradient_of(layer.weight).add_(column_sums(grads[0], unit));
    if (ops::is_trained(layer.bias))
      ops::gradient_of(layer.bias).add_(grads[0].sum(0, false, at::kFloat));
    return {x_grad};
  };
  return ops::with_backward(skips ? Tensors{out, x} : Tensors{out}, {x}, {layer.weight, layer.bias},
                            backward, ops::Gradients::kRowsApart);
}

}  // namespace

Tensor Cuda::norm(const ops::Context& context, const Tensor& x, const ops::Norm& layer) const {
  if (!uses(Kernel::kNorm)) return Backend::norm(context, x.to(at::kFloat), layer);
  return normed(*spare_columns_, context, x, layer, /*skips=*/false)[0];
}

Tensors Cuda::norm_with_skip(const ops::Context& context, const Tensor& x,
                             const ops::Norm& layer) const {
  if (!uses(Kernel::kNorm) || !x.requires_grad()) return Backend::norm_with_skip(context, x, layer);
  return normed(*spare_columns_, context, x, layer, /*skips=*/true);
}

}  // namespace hone::backends::cuda
