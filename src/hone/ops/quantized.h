#pragma once

#include <functional>

#include "hone/kernels/cpu/quantize.h"
#include "hone/ops/tensor.h"

namespace hone::ops {

using kernels::Quantization;

// A frozen [out, in] matrix in 4 or 8 bits.
class QuantizedWeight {
 public:
  // Only NF4 has a block size; int8 scales each row. A weight without storage gives codes without.
  QuantizedWeight(const Tensor& weight, Quantization kind, int64_t block_size);

  // Where the parts of one lie. They may be filled later.
  struct Parts {
    Quantization kind;
    int64_t rows, cols, block_size;
    Tensor codes, scales;
  };
  explicit QuantizedWeight(const Parts& parts);

  Parts parts() const;
  // The same numbers in the rows and columns that `cut` keeps of a matrix. Columns must be kept in
  // one of several equal runs.
  Parts cut(const std::function<Tensor(const Tensor&)>& cut) const;

  const Tensor& codes() const { return codes_; }
  const Tensor& scales() const { return scales_; }
  // The fused products on a CPU never call this.
  Tensor expanded(at::ScalarType type = at::kFloat) const;

  const kernels::cpu::StoredFactor& forward() const { return forward_; }
  const kernels::cpu::StoredFactor& backward() const { return backward_; }

 private:
  Tensor codes_;
  Tensor scales_;
  kernels::QuantizedMatrix matrix_;
  kernels::cpu::QuantizedFactor forward_;
  kernels::cpu::QuantizedFactor backward_;
};

}  // namespace hone::ops
