#include "hone/backends/cuda/blas.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>

#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {

Blas::Blas(const Cuda& backend, ops::Precision precision)
    : type_(ops::scalar_type_of(precision)),
      widens_(type_ != at::kFloat && backend.uses(Kernel::kProduct)) {}

void Blas::multiply(const Tensor& left, const Tensor& right, const Tensor& out, bool adds) const {
  const Tensor a = rounded(left);
  const Tensor b = rounded(right);
  Tensor result = out.detach();
  if (out.scalar_type() == type_) {
    adds ? result.addmm_(a, b) : at::mm_out(result, a, b);
  } else if (widens_ && out.scalar_type() == at::kFloat) {
    adds ? at::addmm_out(result, result, a, b, at::kFloat) : at::mm_out(result, a, b, at::kFloat);
  } else {
    adds ? result.add_(a.mm(b)) : result.copy_(a.mm(b));
  }
}

Tensor Blas::product(const Tensor& left, const Tensor& right, at::ScalarType result) const {
  Tensor out = left.new_empty({left.size(0), right.size(1)}, result);
  multiply(left, right, out);
  return out;
}

Tensor Blas::batched_product(const Tensor& left, const Tensor& right) const {
  return widens_ ? at::bmm(rounded(left), rounded(right), at::kFloat)
                 : rounded(left).to(at::kFloat).bmm(rounded(right).to(at::kFloat));
}

void Blas::weight_grad(const ops::Weight& weight, const Tensor& x, const Tensor& grad,
                       const Tensor& sum, bool adds) const {
  weight.transposed ? multiply(x.t(), grad, sum, adds) : multiply(grad.t(), x, sum, adds);
}

}  // namespace hone::backends::cuda
