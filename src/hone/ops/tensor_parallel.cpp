#include "hone/ops/tensor_parallel.h"

#include <ATen/ops/constant_pad_nd.h>

#include "hone/ops/autograd.h"

namespace hone::ops {
namespace {

Tensor sum_of_copies(const TpGroup& group, const Tensor& x) {
  Tensor total = x.detach().clone(at::MemoryFormat::Contiguous);
  group.all_reduce(total);
  return total;
}

}  // namespace

Tensor reduce_from_tp(const TpGroup& group, const Tensor& x) {
  return with_backward({sum_of_copies(group, x)}, {x}, {},
                       [](const Tensors& grads) { return grads; })[0];
}

Tensor copy_to_tp(const TpGroup& group, const Tensor& x) {
  return with_backward({x}, {x}, {}, [&group](const Tensors& grads) -> Tensors {
    return {sum_of_copies(group, grads[0])};
  })[0];
}

Tensor gather_from_tp(const TpShard& shard, const Tensor& columns) {
  const int64_t after = shard.whole - shard.first - columns.size(1);
  return reduce_from_tp(*shard.group, at::constant_pad_nd(columns, {shard.first, after}));
}

}  // namespace hone::ops
