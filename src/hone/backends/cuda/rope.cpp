#include <algorithm>

#include "hone/backends/cuda/launcher.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/base/error.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

namespace gpu = kernels::gpu;

Tensors rotated(SpareColumns& spare, const Tensors& inputs, const ops::Rotation& rotation,
                float sign) {
  Tensors outputs = spare.new_parts(inputs);
  Launcher on;
  const int pairs = on.width(rotation.cos.size(1));
  gpu::Rotate program{.cos = on.rows(rotation.cos),
                      .sin = on.rows(rotation.sin),
                      .head_size = on.width(std::max<int64_t>(rotation.head_size, 2 * pairs)),
                      .sign = sign};
  for (size_t i = 0; i < inputs.size(); ++i) {
    program.parts.at(i) = {on.rows(inputs[i]), on.rows(outputs[i]), on.width(inputs[i].size(1)),
                           i < 2 ? pairs : 0};
  }
  on.launch(program, inputs[0].size(0), inputs[0].size(1));
  return outputs;
}

// The queries and the keys, with what is done to each of their heads.
struct NormedHeads {
  std::array<Tensor, 2> inputs;
  std::array<ops::Norm, 2> norms;
  ops::Rotation rotation;

  int64_t head_size() const { return std::max(rotation.head_size, 2 * rotation.cos.size(1)); }
  int64_t heads() const { return (inputs[0].size(1) + inputs[1].size(1)) / head_size(); }

  bool fit_shared_memory(const Launcher& on) const {
    return heads() * std::max<int64_t>(head_size() / 2 / on.pack(), 2) <=
           gpu::NormRotate::kMostPlaces;
  }

  bool suit_the_kernel() const {
    Launcher trial;
    for (const Tensor& x : {inputs[0], inputs[1], norms[0].weight, norms[1].weight, rotation.cos})
      trial.rows(x);
    trial.width(head_size() / 2);
    return head_size() % 2 == 0 && fit_shared_memory(trial) &&
           std::ranges::all_of(norms, [&](const ops::Norm& norm) {
             return norm.kind == ops::NormKind::kRms && !norm.bias.defined() &&
                    norm.weight.numel() == head_size();
           });
  }

  // Into `outputs`. With `grads`, it is the backward pass, in which the values' are passed on too.
  void run(const Tensors& grads, const Tensors& outputs) const {
    Launcher on;
    const bool is_backward = !grads.empty();
    gpu::NormRotate program{.cos = on.rows(rotation.cos),
                            .sin = on.rows(rotation.sin),
                            .head_size = 2 * on.width(head_size() / 2),
                            .pairs = on.width(rotation.cos.size(1))};
    if (is_backward) {
      program.values = on.rows(grads[2]);
      program.values_out = on.rows(outputs[2]);
      program.values_width = on.width(grads[2].size(1));
    }
    std::array<Tensor, 2> terms;
    for (const size_t i : {0, 1}) {
      const Tensor& x = inputs.at(i);
      const ops::Norm& norm = norms.at(i);
      if (is_backward && ops::is_trained(norm.weight)) terms.at(i) = x.new_empty(x.sizes());
      program.parts.at(i) = {on.rows(x),
                             on.rows(norm.weight),
                             on.rows(is_backward ? grads[i] : Tensor()),
                             on.rows(outputs[i]),
                             on.rows(terms.at(i)),
                             static_cast<int>(x.size(1) / head_size()),
                             static_cast<float>(norm.eps)};
    }
    require(fit_shared_memory(on), "norm_and_rotate: the gradients' rows are not aligned");
    on.launch(is_backward ? gpu::Program(gpu::NormRotateBackward{program}) : program,
              inputs[0].size(0), heads() * head_size() / 2);
    for (const size_t i : {0, 1}) {
      if (!terms.at(i).defined()) continue;
      const Tensor by_column = terms.at(i).sum(0, false, at::kFloat);
      ops::gradient_of(norms.at(i).weight).add_(by_column.view({-1, head_size()}).sum(0));
    }
  }
};

}  // namespace

Tensors Cuda::rotate_projections(const Tensors& projections, const ops::Rotation& rotation) const {
  if (!uses(Kernel::kRotate)) return Backend::rotate_projections(projections, rotation);
  return ops::with_backward(
      rotated(*spare_columns_, projections, rotation, 1), projections, {},
      [this, rotation](const Tensors& grads) {
        return rotated(*spare_columns_, grads, rotation, -1);
      },
      ops::Gradients::kRowsApart);
}

// The backward pass needs the inputs, which share their storage with the values. So those stay too.
Tensors Cuda::norm_and_rotate(const ops::Context& context, const Tensors& projections,
                              const std::array<ops::Norm, 2>& norms,
                              const ops::Rotation& rotation) const {
  const NormedHeads heads{{projections[0].detach(), projections[1].detach()}, norms, rotation};
  if (!uses(Kernel::kNormRotate) || !heads.suit_the_kernel())
    return Backend::norm_and_rotate(context, projections, norms, rotation);
  Tensors outputs;
  for (const Tensor& x : heads.inputs) outputs.push_back(x.new_empty(x.sizes()));
  heads.run({}, outputs);
  outputs.push_back(projections[2]);
  const auto backward = [this, heads](const Tensors& grads) {
    Tensors input_grads = spare_columns_->new_parts(grads);
    heads.run(grads, input_grads);
    return input_grads;
  };
  return ops::with_backward(std::move(outputs), projections, {norms[0].weight, norms[1].weight},
                            backward, ops::Gradients::kRowsApart);
}

}  // namespace hone::backends::cuda
