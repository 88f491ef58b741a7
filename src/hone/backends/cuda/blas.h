#pragma once

#include "hone/backends/cuda/backend.h"

namespace hone::backends::cuda {

// Products on cuBLAS, outside autograd. The factors are rounded to the precision, and the sums are
// in fp32.
class Blas {
 public:
  Blas(const Cuda& backend, ops::Precision precision);

  at::ScalarType type() const { return type_; }
  Tensor rounded(const Tensor& x) const { return x.detach().to(type_); }

  // `out` may be a part of a larger matrix.
  void multiply(const Tensor& left, const Tensor& right, const Tensor& out,
                bool adds = false) const;
  Tensor product(const Tensor& left, const Tensor& right, at::ScalarType result) const;
  // Of [batch, m, k] and [batch, k, n], in fp32.
  Tensor batched_product(const Tensor& left, const Tensor& right) const;
  // Adds to `sum`, which is shaped like the weight's values.
  void weight_grad(const ops::Weight& weight, const Tensor& x, const Tensor& grad,
                   const Tensor& sum, bool adds = true) const;

 private:
  at::ScalarType type_;
  bool widens_;  // Whether libtorch gives fp32 results of 16-bit factors.
};

}  // namespace hone::backends::cuda
