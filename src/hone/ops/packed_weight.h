#pragma once

#include "hone/kernels/cpu/matmul.h"
#include "hone/ops/linear.h"
#include "hone/ops/views.h"

// A linear layer's three products, as the fused paths hand them to the kernels.
namespace hone::ops {

struct PackedWeight {
  PackedWeight(const kernels::Matrix& out_by_in, Precision precision, bool for_backward)
      : forward(out_by_in.transposed(), precision) {
    if (for_backward) backward.emplace(out_by_in, precision);
  }

  kernels::cpu::PackedMatrix forward;
  std::optional<kernels::cpu::PackedMatrix> backward;
};

inline kernels::Matrix out_by_in_matrix(const Linear& layer) {
  if (layer.quantized) return {.rows = layer.outputs(), .cols = layer.inputs()};
  return layer.transposed ? matrix_of(layer.weight).transposed() : matrix_of(layer.weight);
}

inline kernels::cpu::Term forward_term(const kernels::Matrix& x, const Linear& layer) {
  kernels::cpu::Term term{x, out_by_in_matrix(layer).transposed()};
  if (layer.packed) term.packed = &layer.packed->forward;
  if (layer.quantized) term.packed = &layer.quantized->forward();
  return term;
}

inline kernels::cpu::Term input_grad_term(const kernels::Matrix& out_grad, const Linear& layer) {
  kernels::cpu::Term term{out_grad, out_by_in_matrix(layer)};
  if (layer.packed && layer.packed->backward) term.packed = &*layer.packed->backward;
  if (layer.quantized) term.packed = &layer.quantized->backward();
  return term;
}

inline kernels::cpu::Term weight_grad_term(const kernels::Matrix& x,
                                           const kernels::Matrix& out_grad, const Linear& layer) {
  if (layer.transposed) return {x.transposed(), out_grad};
  return {out_grad.transposed(), x};
}

}  // namespace hone::ops
