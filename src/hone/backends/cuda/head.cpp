#include "hone/backends/cuda/blas.h"
#include "hone/backends/cuda/launcher.h"

namespace hone::backends::cuda {
namespace {

class HeadOnBlas final : public ops::HeadProducts {
 public:
  HeadOnBlas(const Cuda& backend, const Blas& blas, const ops::Weight& weight)
      : blas_(blas),
        weight_(weight),
        factor_(weight.quantized ? backend.dequantize(*weight.quantized, blas.type())
                                 : blas.rounded(weight.out_by_in())) {}

  void logits(const Tensor& x, const Tensor& out) const override {
    blas_.multiply(x, factor_.t(), out);
  }

  void input_grad(const Tensor& chunk, const Tensor& out) const override {
    blas_.multiply(chunk, factor_, out);
  }

  void weight_grad(const Tensor& x, const Tensor& chunk, const Tensor& out,
                   bool adds) const override {
    blas_.weight_grad(weight_, x, chunk, out, adds);
  }

 private:
  Blas blas_;
  const ops::Weight& weight_;
  Tensor factor_;  // Rounded once for all chunks.
};

}  // namespace

at::ScalarType Cuda::rounded_logits_type(ops::Precision precision) const {
  return uses(Kernel::kCrossEntropy) ? ops::Context{precision}.activation_type() : at::kFloat;
}

std::unique_ptr<ops::HeadProducts> Cuda::head_products(const ops::Context& context,
                                                       const ops::Weight& weight) const {
  return std::make_unique<HeadOnBlas>(*this, Blas(*this, context.precision), weight);
}

void Cuda::softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                                 const std::optional<ops::TpShard>& shard) const {
  if (shard || !uses(Kernel::kCrossEntropy)) {
    ChunkedBackend::softmax_cross_entropy(chunk, predictions, shard);
    return;
  }
  const auto& [targets, weights, losses, correct, temperature] = predictions;
  const Tensor factors = weights.defined() ? weights.to(at::kFloat) : weights;
  Launcher on;
  on.launch(
      kernels::gpu::CrossEntropy{on.rows(chunk), on.width(chunk.size(1)), on.flat<int32_t>(targets),
                                 on.flat<float>(factors), on.flat<float>(losses),
                                 on.flat<bool>(correct), static_cast<float>(1 / temperature)},
      chunk.size(0), chunk.size(1));
}

}  // namespace hone::backends::cuda
