#pragma once

#include <memory>

#include "hone/backends/cpu/kernels/matmul.h"
#include "hone/backends/cpu/kernels/quantize.h"
#include "hone/backends/cpu/views.h"
#include "hone/ops/weight.h"

namespace hone::backends::cpu {

// A weight's three products, as the kernels take them. It and the weight's tensors outlive them.
class WeightTerms {
 public:
  WeightTerms(const ops::Context& context, const ops::Weight& weight);

  // Then the next two need their left factor's codes.
  bool is_int8() const { return bits_ > 0; }
  kernels::cpu::Term forward(const kernels::Matrix& x, const kernels::cpu::Int8Rows& codes) const;
  kernels::cpu::Term input_grad(const kernels::Matrix& out_grad,
                                const kernels::cpu::Int8Rows& codes) const;
  kernels::cpu::Term weight_grad(const kernels::Matrix& x, const kernels::Matrix& out_grad) const;

 private:
  kernels::Matrix out_by_in_;
  bool is_transposed_;
  int bits_;  // Of its codes in a product of integers, or 0.
  const ops::PackedWeight* packed_;
  std::shared_ptr<const kernels::cpu::QuantizedFactor> codes_forward_, codes_backward_;
};

// Null unless it is packed.
const kernels::cpu::StoredFactor* forward_factor(const ops::PackedWeight* packed);

}  // namespace hone::backends::cpu
