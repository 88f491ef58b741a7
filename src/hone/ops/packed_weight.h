#pragma once

#include "hone/kernels/cpu/matmul.h"
#include "hone/ops/linear.h"
#include "hone/ops/views.h"

// A linear layer's three products, as the fused paths hand them to the kernels.
namespace hone::ops {

struct PackedWeight {
  kernels::cpu::PackedMatrix forward;
  kernels::cpu::PackedMatrix backward;
};

inline kernels::Matrix out_by_in_matrix(const Linear& layer) {
  return layer.transposed ? matrix_of(layer.weight).transposed() : matrix_of(layer.weight);
}

inline kernels::cpu::Term forward_term(const kernels::Matrix& x, const Linear& layer) {
  return {x, out_by_in_matrix(layer).transposed(), layer.packed ? &layer.packed->forward : nullptr};
}

inline kernels::cpu::Term input_grad_term(const kernels::Matrix& out_grad, const Linear& layer) {
  return {out_grad, out_by_in_matrix(layer), layer.packed ? &layer.packed->backward : nullptr};
}

inline kernels::cpu::Term weight_grad_term(const kernels::Matrix& x,
                                           const kernels::Matrix& out_grad, const Linear& layer) {
  if (layer.transposed) return {x.transposed(), out_grad};
  return {out_grad.transposed(), x};
}

}  // namespace hone::ops
