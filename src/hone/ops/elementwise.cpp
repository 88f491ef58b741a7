#include "hone/ops/elementwise.h"

#include "hone/base/error.h"
#include "hone/base/random.h"
#include "hone/kernels/cpu/matmul.h"
#include "hone/kernels/cpu/rowwise.h"
#include "hone/ops/autograd.h"
#include "hone/ops/gpu/rowwise.h"
#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {

namespace cpu = kernels::cpu;

namespace {

// An operation that is linear in x: apply(x, false), whose backward pass is apply(grad, true).
template <class Apply>
Tensor linear_map(const Tensor& x, Apply apply) {
  const auto run = [apply = std::move(apply)](const Tensor& input, bool backward) {
    Tensor out = new_floats_like(input);
    apply(rows_of(input), backward, rows_of(out));
    return out;
  };
  return with_backward({run(x, false)}, {x}, {},
                       [run](const Tensors& grads) -> Tensors { return {run(grads[0], true)}; })[0];
}

}  // namespace

Tensor embed(const Context& context, const Tensor& table, std::span<const int32_t> ids) {
  const Tensor index = index_tensor(ids).to(table.device());
  if (!context.fused) return reference::embed(table, index);
  // Autograd would make a gradient of the whole table's size for each micro-batch.
  return with_backward({reference::embed(table.detach(), index)}, {}, {table},
                       [=](const Tensors& grads) -> Tensors {
                         gradient_of(table).index_add_(0, index, grads[0]);
                         return {};
                       })[0];
}

Tensor norm(const Context& context, const Tensor& x, const Norm& layer) {
  const int64_t width = layer.weight.numel();
  require(x.size(1) % width == 0, "norm: {} weights for rows of {}", width, x.size(1));
  if (width < x.size(1)) return norm(context, x.reshape({-1, width}), layer).view(x.sizes());
  if (layer.adds_one) {
    return norm(context, x, {layer.kind, layer.eps, layer.weight.add(1), layer.bias});
  }
  if (gpu::uses(gpu::Kernel::kNorm, context, x)) return gpu::norm(x, layer);
  if (!context.fuses(x)) return reference::norm(x, layer);
  const Tensor statistics = new_floats({x.size(0), 2});
  const auto problem = [=] {
    return cpu::Norm{rows_of(x), floats_of(layer.weight), floats_of(layer.bias), layer.kind,
                     rows_of(statistics)};
  };
  const Tensor out = new_floats_like(x);
  cpu::norm(problem(), static_cast<float>(layer.eps), rows_of(out));
  return with_backward(
      {out}, {x}, {layer.weight, layer.bias}, [=](const Tensors& grads) -> Tensors {
        const Tensor x_grad = new_floats_like(x);
        cpu::norm_backward(
            problem(), rows_of(grads[0]), rows_of(x_grad),
            is_trained(layer.weight) ? floats_of(gradient_of(layer.weight)) : nullptr);
        if (is_trained(layer.bias)) {
          cpu::add_column_sums(rows_of(grads[0]), floats_of(gradient_of(layer.bias)));
        }
        return {x_grad};
      })[0];
}

Rotation Rotation::at(std::span<const int32_t> positions, std::span<const float> frequencies,
                      double amplitude, int64_t head_size) {
  // In fp32 whatever the precision: bf16 cannot tell position 256 from 257.
  const Tensor angles = index_tensor(positions).to(at::kFloat).outer(float_tensor(frequencies));
  return {angles.cos().mul_(amplitude), angles.sin().mul_(amplitude), head_size};
}

Tensor rotate(const Context& context, const Tensor& x, const Rotation& rotation) {
  const int64_t head_size = std::max(rotation.head_size, 2 * rotation.cos.size(1));
  require(rotation.cos.size(0) == x.size(0) && x.size(1) % head_size == 0,
          "rotate: [{}, {}] angles do not fit [{}, {}]", rotation.cos.size(0), rotation.cos.size(1),
          x.size(0), x.size(1));
  if (gpu::uses(gpu::Kernel::kRotate, context, x)) return gpu::rotate(x, rotation);
  if (!context.fuses(x)) return reference::rotate(x, rotation);
  return linear_map(x,
                    [rotation](const kernels::Rows& in, bool backward, const kernels::Rows& out) {
                      cpu::rotate(in, rows_of(rotation.cos), rows_of(rotation.sin),
                                  backward ? -1 : 1, out, rotation.head_size);
                    });
}

Tensor activate(const Context& context, Activation kind, const Tensor& x, const Tensor& up) {
  require(!up.defined() || up.sizes() == x.sizes(), "activate: the two inputs differ in shape");
  if (gpu::uses(gpu::Kernel::kActivate, context, x)) return gpu::activate(kind, x, up);
  if (!context.fuses(x)) return reference::activate(kind, x, up);
  const Tensor out = new_floats_like(x);
  cpu::activate(kind, rows_of(x), rows_of(up), rows_of(out));
  return with_backward({out}, {x, up}, {}, [=](const Tensors& grads) -> Tensors {
    const Tensor x_grad = new_floats_like(x);
    const Tensor up_grad = new_floats_like(up);
    cpu::activate_backward(kind, rows_of(x), rows_of(up), rows_of(grads[0]), rows_of(x_grad),
                           rows_of(up_grad));
    return {x_grad, up_grad};
  })[0];
}

std::vector<uint64_t> dropout_keys(const Context& context, uint64_t site, int64_t first_column) {
  std::vector<uint64_t> keys = *context.noise;
  for (uint64_t& key : keys) key = kernels::key_from_column(Random(key).bits(site), first_column);
  return keys;
}

Tensor dropout(const Context& context, const Tensor& x, double rate, uint64_t site,
               int64_t first_column) {
  if (!context.drops(rate)) return x;
  const std::vector<uint64_t> keys = dropout_keys(context, site, first_column);
  require(std::ssize(keys) == x.size(0), "dropout: {} keys for {} rows", keys.size(), x.size(0));
  if (gpu::uses(gpu::Kernel::kDropout, context, x)) return gpu::dropout(x, keys, rate);
  if (!context.fuses(x)) return reference::dropout(x, keys, rate);
  return linear_map(
      x, [keys, rate](const kernels::Rows& in, bool /*backward*/, const kernels::Rows& out) {
        cpu::dropout(in, keys, rate, /*add=*/false, out);
      });
}

}  // namespace hone::ops
