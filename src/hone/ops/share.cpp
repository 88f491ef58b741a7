#include "hone/ops/share.h"

#include <ATen/ops/constant_pad_nd.h>

#include "hone/ops/autograd.h"

namespace hone::ops {
namespace {

Tensor sum_of_copies(const Peers& peers, const Tensor& x) {
  Tensor total = x.detach().clone(at::MemoryFormat::Contiguous);
  peers.sum(total);
  return total;
}

}  // namespace

Tensor summed(const Peers& peers, const Tensor& x) {
  return with_backward({sum_of_copies(peers, x)}, {x}, {},
                       [](const Tensors& grads) { return grads; })[0];
}

Tensor handed_out(const Peers& peers, const Tensor& x) {
  return with_backward({x}, {x}, {}, [&peers](const Tensors& grads) -> Tensors {
    return {sum_of_copies(peers, grads[0])};
  })[0];
}

Tensor joined(const Share& share, const Tensor& columns) {
  const int64_t after = share.whole - share.first - columns.size(1);
  return summed(*share.peers, at::constant_pad_nd(columns, {share.first, after}));
}

}  // namespace hone::ops
