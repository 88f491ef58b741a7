#include "hone/ops/gpu/products.h"

#include <ATen/ops/mm.h>

#include "hone/ops/autograd.h"
#include "hone/ops/views.h"

namespace hone::ops::gpu {
namespace {

Tensor rounded(const Context& context, const Tensor& x) {
  return x.detach().to(scalar_type_of(context.precision));
}

// The weight is rounded or expanded again in the backward pass, so that no copy of it is kept.
Tensor times_weight(const Context& context, const Tensor& x, const Linear& layer) {
  const Tensor input = rounded(context, x);
  const auto backward =
      [context, layer, wants_x_grad = x.requires_grad(),
       kept = is_trained(layer.weight) ? input : Tensor()](const Tensors& grads) -> Tensors {
    const Tensor grad = rounded(context, grads[0]);
    if (kept.defined()) {
      gradient_of(layer.weight)
          .add_(layer.transposed ? product(context, kept.t(), grad)
                                 : product(context, grad.t(), kept));
    }
    return {wants_x_grad ? product(context, grad, factor_of(context, layer)) : Tensor()};
  };
  return with_backward({product(context, input, factor_of(context, layer).t())}, {x},
                       {layer.weight}, backward)[0];
}

}  // namespace

Tensor factor_of(const Context& context, const Linear& layer) {
  if (!layer.quantized) return rounded(context, layer.out_by_in());
  return layer.quantized->expanded(scalar_type_of(context.precision));
}

Tensor product(const Context& context, const Tensor& left, const Tensor& right) {
  const Tensor a = rounded(context, left);
  const Tensor b = rounded(context, right);
  if (context.precision != Precision::kFloat32 && uses(Kernel::kProduct, context, a)) {
    return at::mm(a, b, at::kFloat);
  }
  return a.to(at::kFloat).mm(b.to(at::kFloat));
}

Tensor affine(const Context& context, const Tensor& x, const Linear& layer) {
  Tensor out = times_weight(context, x, layer.bare());
  if (layer.bias.defined()) out = out.add(layer.bias);
  if (!layer.adapter) return out;
  const Adapter& adapter = *layer.adapter;
  const Tensor narrow = times_weight(context, adapter_input(context, x, adapter), {adapter.a});
  return out.add(times_weight(context, narrow.mul(adapter.scale), {adapter.b}));
}

}  // namespace hone::ops::gpu
