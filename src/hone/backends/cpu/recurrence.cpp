#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/convolution.h"
#include "hone/backends/cpu/kernels/delta_rule.h"
#include "hone/backends/cpu/views.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cpu {

namespace {

kernels::cpu::DeltaTensors views_of(const Tensors& all) {
  return {rows_of(all[0]), rows_of(all[1]), rows_of(all[2]), rows_of(all[3]), rows_of(all[4])};
}

}  // namespace

Tensor Cpu::convolve(const Tensor& x, const Tensor& weight,
                     const std::shared_ptr<const ops::Lineage>& lineage) const {
  const Tensor taps = weight.detach().contiguous();
  const Tensor out = new_floats_like(x);
  kernels::cpu::convolve({rows_of(x), rows_of(taps), lineage->previous}, rows_of(out));
  const auto backward = [=, is_trained = weight.requires_grad()](const Tensors& grads) -> Tensors {
    const Tensor x_grad = new_floats_like(x);
    const Tensor taps_grad = is_trained ? taps.new_zeros(taps.sizes()) : Tensor();
    kernels::cpu::convolve_backward({rows_of(x), rows_of(taps), lineage->previous},
                                    rows_of(grads[0]), rows_of(x_grad), rows_of(taps_grad));
    return {x_grad, taps_grad};
  };
  return ops::with_backward({out}, {x, weight}, {}, backward)[0];
}

Tensor Cpu::delta_rule(const ops::DeltaInputs& inputs,
                       const std::shared_ptr<const ops::Lineage>& lineage) const {
  const Tensor out = new_floats_like(inputs.value);
  const Tensor errors = new_floats_like(inputs.value);
  const auto problem = [=] {
    return kernels::cpu::DeltaRule{views_of(inputs.tensors()), inputs.key_size, rows_of(errors)};
  };
  kernels::cpu::delta_rule(problem(), lineage->segments, rows_of(out));
  return ops::with_backward({out}, inputs.tensors(), {}, [=](const Tensors& out_grads) {
    const int64_t tokens = errors.size(0);
    const int64_t width = inputs.heads() * inputs.key_size;
    Tensors grads = {new_floats({tokens, width}), new_floats({tokens, width}),
                     new_floats_like(errors), new_floats_like(inputs.log_decay),
                     new_floats_like(inputs.strength)};
    kernels::cpu::delta_rule_backward(problem(), lineage->segments, rows_of(out_grads[0]),
                                      views_of(grads));
    const int64_t sharers = width / inputs.key.size(1);
    for (int i = 0; sharers > 1 && i < 2; ++i)
      grads[i] = grads[i].view({tokens, -1, sharers, inputs.key_size}).sum(2).flatten(1);
    return grads;
  })[0];
}

Tensor Cpu::resume_delta_rule(const ops::DeltaInputs& inputs, Tensor& states) const {
  Tensor out = new_floats_like(inputs.value);
  const Tensor errors = new_floats_like(inputs.value);
  states = states.clone(at::MemoryFormat::Contiguous);
  kernels::cpu::resume_delta_rule({views_of(inputs.tensors()), inputs.key_size, rows_of(errors)},
                                  rows_of(states.flatten(0, 2)), rows_of(out));
  return out;
}

}  // namespace hone::backends::cpu
