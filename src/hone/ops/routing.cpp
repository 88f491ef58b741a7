#include "hone/ops/routing.h"

#include <ATen/ops/arange.h>

#include "hone/base/profile.h"
#include "hone/ops/autograd.h"

namespace hone::ops {

Routes::Routes(const Tensor& chosen, int64_t experts)
    : choices_(chosen.flatten().argsort(/*stable=*/true, 0)),
      tokens_(choices_.div(chosen.size(1), "trunc")),
      routes_(choices_.new_empty(choices_.sizes())
                  .scatter(0, choices_, at::arange(choices_.numel(), chosen.options()))
                  .view(chosen.sizes())),
      counts_(chosen.new_zeros({experts}).index_add(0, chosen.flatten(),
                                                    chosen.new_ones({chosen.numel()}))) {}

Tensor Routes::gathered(const Tensor& x) const {
  const profile::Zone zone("routing");
  return x.detach().index_select(0, tokens_);
}

// In a fixed order, which autograd's own scatter does not keep on a GPU.
Tensor Routes::summed(const Tensor& y) const {
  const profile::Zone zone("routing");
  return y.detach()
      .index_select(0, routes_.flatten())
      .view({routes_.size(0), routes_.size(1), y.size(1)})
      .sum(1);
}

Tensor Routes::dispatch(const Tensor& x) const {
  return with_backward({gathered(x)}, {x}, {}, [routes = *this](const Tensors& grads) -> Tensors {
    return {routes.summed(grads[0])};
  })[0];
}

Tensor Routes::combine(const Tensor& y) const {
  return with_backward({summed(y)}, {y}, {}, [routes = *this](const Tensors& grads) -> Tensors {
    return {routes.gathered(grads[0])};
  })[0];
}

Tensor Routes::sorted(const Tensor& values) const {
  return values.reshape({-1, 1}).index_select(0, choices_);
}

Context Routes::context_for(Context context) const {
  if (context.noise.defined()) context.noise = context.noise.index_select(0, tokens_);
  return context;
}

Tensor scale_rows(const std::function<Tensor()>& make, const Tensor& factors) {
  const Tensor x = make();
  const Tensor plain = factors.detach();
  return with_backward({x.detach().mul(plain.to(x.scalar_type()))}, {x, factors}, {},
                       [make, plain](const Tensors& grads) -> Tensors {
                         const profile::Zone zone("routing");
                         return {grads[0].mul(plain.to(grads[0].scalar_type())),
                                 make().mul_(grads[0]).sum(1, true, at::kFloat)};
                       })[0];
}

}  // namespace hone::ops
