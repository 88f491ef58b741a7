#include <ATen/ops/mm.h>

#include "hone/backends/cuda/backend.h"
#include "hone/base/profile.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {
namespace {

// Products on cuBLAS, outside autograd: factors in the precision, sums and results in fp32.
class Blas {
 public:
  Blas(const Cuda& backend, ops::Precision precision)
      : backend_(&backend), type_(ops::scalar_type_of(precision)) {}

  Tensor rounded(const Tensor& x) const { return x.detach().to(type_); }

  // [out, in]
  Tensor factor_of(const ops::Weight& weight) const {
    return weight.quantized ? backend_->dequantize(*weight.quantized, type_)
                            : rounded(weight.out_by_in());
  }

  Tensor product(const Tensor& left, const Tensor& right) const {
    const Tensor a = rounded(left);
    const Tensor b = rounded(right);
    if (type_ != at::kFloat && backend_->uses(Kernel::kProduct)) return at::mm(a, b, at::kFloat);
    return a.to(at::kFloat).mm(b.to(at::kFloat));
  }

  Tensor weight_grad(const ops::Weight& weight, const Tensor& x, const Tensor& grad) const {
    return weight.transposed ? product(x.t(), grad) : product(grad.t(), x);
  }

 private:
  const Cuda* backend_;
  at::ScalarType type_;
};

// The weight is rounded or expanded again in the backward pass, so that no copy of it is kept.
Tensor times_weight(const Blas& blas, const Tensor& x, const ops::Weight& weight) {
  const Tensor input = blas.rounded(x);
  const auto backward =
      [blas, weight, wants_x_grad = x.requires_grad(),
       kept = ops::is_trained(weight.values) ? input : Tensor()](const Tensors& grads) -> Tensors {
    const Tensor grad = blas.rounded(grads[0]);
    if (kept.defined()) ops::gradient_of(weight.values).add_(blas.weight_grad(weight, kept, grad));
    return {wants_x_grad ? blas.product(grad, blas.factor_of(weight)) : Tensor()};
  };
  return ops::with_backward({blas.product(input, blas.factor_of(weight).t())}, {x}, {weight.values},
                            backward)[0];
}

class HeadOnBlas final : public ops::HeadProducts {
 public:
  HeadOnBlas(const Blas& blas, const ops::Weight& weight)
      : blas_(blas), weight_(weight), factor_(blas.factor_of(weight)) {}

  void logits(const Tensor& x, const Tensor& out) const override {
    const profile::Zone zone("head");
    out.copy_(blas_.product(x, factor_.t()));
  }

  void input_grad(const Tensor& chunk, const Tensor& out) const override {
    const profile::Zone zone("head, input gradient");
    out.copy_(blas_.product(chunk, factor_));
  }

  void weight_grad(const Tensor& x, const Tensor& chunk, const Tensor& out,
                   bool adds) const override {
    const profile::Zone zone("head, weight gradient");
    const Tensor term = blas_.weight_grad(weight_, x, chunk);
    adds ? out.add_(term) : out.copy_(term);
  }

 private:
  Blas blas_;
  const ops::Weight& weight_;
  Tensor factor_;  // Rounded once for all chunks.
};

}  // namespace

Tensors Cuda::affine(const ops::Context& context, const Tensor& x,
                     std::span<const ops::Linear> layers, const Tensor& residual,
                     const ops::RematHints& /*hints*/) const {
  const Blas blas(*this, context.precision);
  Tensors outputs;
  for (const ops::Linear& layer : layers) {
    Tensor out = times_weight(blas, x, layer.weight);
    if (layer.bias.defined()) out = out.add(layer.bias);
    if (const auto& adapter = layer.adapter) {
      const Tensor narrow =
          times_weight(blas, ops::adapter_input(context, x, *adapter), {adapter->a});
      out = out.add(times_weight(blas, narrow.mul(adapter->scale), {adapter->b}));
    }
    outputs.push_back(residual.defined() ? out.add(residual) : out);
  }
  return outputs;
}

std::unique_ptr<ops::HeadProducts> Cuda::head_products(const ops::Context& context,
                                                       const ops::Weight& weight) const {
  return std::make_unique<HeadOnBlas>(Blas(*this, context.precision), weight);
}

}  // namespace hone::backends::cuda
