#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/rowwise.h"
#include "hone/backends/cpu/norm.h"
#include "hone/base/random.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cpu {
namespace {

// An operation that is linear in x: apply(x, false), whose backward pass is apply(grad, true).
template <class Apply>
Tensor linear_map(const Tensor& x, Apply apply) {
  const auto run = [apply = std::move(apply)](const Tensor& input, bool backward) {
    Tensor out = new_floats_like(input);
    apply(rows_of(input), backward, rows_of(out));
    return out;
  };
  return ops::with_backward({run(x, false)}, {x}, {}, [run](const Tensors& grads) -> Tensors {
    return {run(grads[0], true)};
  })[0];
}

}  // namespace

Tensor Cpu::norm(const ops::Context& /*context*/, const Tensor& x, const ops::Norm& layer) const {
  const NormOfRows normed(x, layer);
  const Tensor out = new_floats_like(x);
  kernels::cpu::norm(normed.problem(), normed.eps(), rows_of(out));
  const auto backward = [normed](const Tensors& grads) -> Tensors {
    const Tensor x_grad = new_floats_like(grads[0]);
    normed.backward(grads[0], x_grad);
    return {x_grad};
  };
  return ops::with_backward({out}, {x}, {layer.weight, layer.bias}, backward)[0];
}

Tensor Cpu::rotate(const Tensor& x, const ops::Rotation& rotation) const {
  return linear_map(x, [rotation](const auto& in, bool backward, const auto& out) {
    kernels::cpu::rotate(in, rows_of(rotation.cos), rows_of(rotation.sin), backward ? -1 : 1, out,
                         rotation.head_size);
  });
}

Tensor Cpu::activate(ops::Activation kind, const Tensor& x, const Tensor& up) const {
  const Tensor out = new_floats_like(x);
  kernels::cpu::activate(kind, rows_of(x), rows_of(up), rows_of(out));
  return ops::with_backward({out}, {x, up}, {}, [=](const Tensors& grads) -> Tensors {
    const Tensor x_grad = new_floats_like(x);
    const Tensor up_grad = new_floats_like(up);
    kernels::cpu::activate_backward(kind, rows_of(x).matrix(), rows_of(up).matrix(),
                                    rows_of(grads[0]), rows_of(x_grad), rows_of(up_grad));
    return {x_grad, up_grad};
  })[0];
}

Tensor Cpu::dropout(const Tensor& x, const Tensor& keys, double rate) const {
  return linear_map(x, [keys, rate](const auto& in, bool /*backward*/, const auto& out) {
    kernels::cpu::dropout(in, keys_of(keys), rate, /*add=*/false, out);
  });
}

Tensor Cpu::random_bits(const Tensor& keys, uint64_t first, int64_t count) const {
  Tensor all = keys.new_empty({count * keys.numel()});
  auto* next = static_cast<uint64_t*>(all.data_ptr());
  for (int64_t i = 0; i < count; ++i) {
    for (const uint64_t key : keys_of(keys)) *next++ = Random(key).bits(first + i);
  }
  return all;
}

}  // namespace hone::backends::cpu
