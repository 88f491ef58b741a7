#include "hone/ops/routing.h"

#include <ATen/ops/arange.h>

#include "hone/base/profile.h"
#include "hone/ops/autograd.h"
#include "hone/ops/backend.h"

namespace hone::ops {

Routes::Routes(const Backend& backend, const Tensor& own, int64_t experts) : backend_(&backend) {
  if (backend.lanes() > 1 && own.size(0) % backend.lanes() == 0) {
    lanes_ = backend.lanes();
    neighbours_ = backend.expert_lanes();
  }
  Tensor chosen = with_neighbours(own);
  if (neighbours_ > 1) {
    const Tensor owners = chosen.div(experts / neighbours_, "trunc");
    is_foreign_ = owners.view({lanes_ / neighbours_, neighbours_, -1})
                      .ne(at::arange(neighbours_, chosen.options()).unsqueeze(1))
                      .view(chosen.sizes());
    chosen = chosen.masked_fill(is_foreign_, experts);
  }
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

Tensor Routes::with_neighbours(const Tensor& x) const {
  if (neighbours_ == 1) return x;
  const Tensor by_group = x.unflatten(0, {lanes_ / neighbours_, 1, -1});
  std::vector<int64_t> shape = by_group.sizes().vec();
  shape[1] = neighbours_;
  return by_group.expand(shape).flatten(0, 2);
}

Tensor Routes::sum_over_neighbours(const Tensor& y) const {
  if (neighbours_ == 1) return y;
  return y.unflatten(0, {lanes_ / neighbours_, neighbours_, -1}).sum(1).flatten(0, 1);
}

Tensor Routes::gathered(const Tensor& x) const {
  const profile::Zone zone("routing");
  return rows_of(with_neighbours(x.detach()), tokens_);
}

// In a fixed order, which autograd's own scatter does not keep on a GPU.
Tensor Routes::summed(const Tensor& y) const {
  const profile::Zone zone("routing");
  return sum_over_neighbours(rows_of(y.detach(), routes_.flatten())
                                 .view({routes_.size(0), routes_.size(1), y.size(1)})
                                 .sum(1));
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
  Tensor all = with_neighbours(values);
  if (is_foreign_.defined()) all = all.masked_fill(is_foreign_, 0);
  return rows_of(all.reshape({-1, 1}), choices_);
}

Context Routes::context_for(Context context) const {
  if (context.noise.defined()) context.noise = rows_of(with_neighbours(context.noise), tokens_);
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
