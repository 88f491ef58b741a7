#include "hone/backends/cuda/launcher.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

namespace gpu = kernels::gpu;

Tensor in_fp32(const Tensor& x) { return x.defined() ? x.to(at::kFloat) : x; }

}  // namespace

Tensor Cuda::activate(ops::Activation kind, const Tensor& x, const Tensor& up) const {
  if (!uses(Kernel::kActivate)) return Backend::activate(kind, in_fp32(x), in_fp32(up));
  const auto run = [=, this](const Tensor& grad) {
    Tensors outputs =
        spare_columns_->new_parts(grad.defined() && up.defined() ? Tensors{x, up} : Tensors{x});
    outputs.resize(2);
    Launcher on;
    on.launch(gpu::Activate{on.rows(x), on.rows(up), on.rows(grad), on.rows(outputs[0]),
                            on.rows(outputs[1]), on.width(x.size(1)), kind},
              x.size(0), x.size(1));
    return outputs;
  };
  return ops::with_backward(
      {run({})[0]}, {x, up}, {}, [run](const Tensors& grads) { return run(grads[0]); },
      ops::Gradients::kRowsApart)[0];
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
  return ops::with_backward(run({x}), {x}, {}, run, ops::Gradients::kRowsApart)[0];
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
