#pragma once

#include "hone/kernels/cpu/quantize.h"
#include "hone/ops/tensor.h"

namespace hone::ops {

using kernels::Quantization;

// A frozen [out, in] matrix in 4 or 8 bits.
class QuantizedWeight {
 public:
  // Only NF4 has a block size; int8 scales each row. A weight without storage gives codes without.
  QuantizedWeight(const Tensor& weight, Quantization kind, int64_t block_size);

  const Tensor& codes() const { return codes_; }
  const Tensor& scales() const { return scales_; }
  // In fp32. The fused products never call this.
  Tensor expanded() const;

  const kernels::cpu::StoredFactor& forward() const { return forward_; }
  const kernels::cpu::StoredFactor& backward() const { return backward_; }

 private:
  kernels::QuantizedMatrix allocate(const Tensor& weight, Quantization kind, int64_t block_size);

  Tensor codes_;
  Tensor scales_;
  kernels::QuantizedMatrix matrix_;
  kernels::cpu::QuantizedFactor forward_;
  kernels::cpu::QuantizedFactor backward_;
};

}  // namespace hone::ops
