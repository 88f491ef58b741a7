#include "hone/ops/routing.h"

#include <ATen/ops/arange.h>

#include "hone/base/profile.h"
#include "hone/ops/autograd.h"
#include "hone/ops/backend.h"

namespace hone::ops {

Routes::Routes(const Backend& backend, const Tensor& chosen, int64_t experts) : backend_(&backend) {
  if (backend.lanes() > 1 && chosen.size(0) % backend.lanes() == 0) lanes_ = backend.lanes();
  const Tensor numbers = at::arange(chosen.numel(), chosen.options());
  if (lanes_ == 1) {
    choices_ = chosen.flatten().argsort(/*stable=*/true, 0);
    routes_ = choices_.new_empty(choices_.sizes()).scatter(0, choices_, numbers);
    counts_ = chosen.new_zeros({experts}).index_add(0, chosen.flatten(),
                                                    chosen.new_ones({chosen.numel()}));
  } else {  // Without a scatter, for which every device would need all the choices.
    const Tensor by_lane = chosen.reshape({lanes_, -1});
    const Tensor starts = numbers.view({lanes_, -1}).narrow(1, 0, 1);
    const Tensor order = by_lane.argsort(/*stable=*/true, 1);
    choices_ = order.add(starts).flatten();
    routes_ = order.argsort(/*stable=*/true, 1).add(starts);
    counts_ = by_lane.unsqueeze(2).eq(at::arange(experts, chosen.options())).to(at::kLong).sum(1);
  }
  tokens_ = choices_.div(chosen.size(1), "trunc");
  routes_ = routes_.view(chosen.sizes());
}

Tensor Routes::rows_of(const Tensor& x, const Tensor& rows) const {
  return backend_->select_rows(x, rows, lanes_);
}

Tensor Routes::gathered(const Tensor& x) const {
  const profile::Zone zone("routing");
  return rows_of(x.detach(), tokens_);
}

// In a fixed order, which autograd's own scatter does not keep on a GPU.
Tensor Routes::summed(const Tensor& y) const {
  const profile::Zone zone("routing");
  return rows_of(y.detach(), routes_.flatten())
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
  return rows_of(values.reshape({-1, 1}), choices_);
}

Context Routes::context_for(Context context) const {
  if (context.noise.defined()) context.noise = rows_of(context.noise, tokens_);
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
