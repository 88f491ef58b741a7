#include <algorithm>

#include "hone/backends/cuda/blas.h"
#include "hone/backends/cuda/launcher.h"
#include "hone/base/integers.h"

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

int64_t Cuda::chunk_factor_for(int64_t memory) {
  return std::clamp<int64_t>(memory >> 31, 8, 32);  // A chunk then has about 1.5% of it.
}

// cuBLAS pays for whole tiles of rows.
int64_t Cuda::even_chunk(int64_t rows, int64_t most) const {
  constexpr int64_t kTile = 128;
  if (rows <= most || most < kTile) return std::min(rows, most);
  return round_up(ChunkedBackend::even_chunk(rows, most / kTile * kTile), kTile);
}

// Rows start at a cache line.
int64_t Cuda::chunk_stride(int64_t vocabulary) const { return round_up(vocabulary, 64); }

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

Tensor Cuda::sample(const Tensor& logits, const Tensor& settings, bool sorts) const {
  using kernels::gpu::Sample;
  if (sorts || !uses(Kernel::kSample) || logits.scalar_type() != at::kFloat ||
      logits.size(1) > int64_t{Sample::kTile} * Sample::kMostTiles)
    return Backend::sample(logits, settings, sorts);
  Tensor choices = logits.new_empty({logits.size(0), 3});
  Launcher on;
  on.launch(Sample{on.rows(logits), on.width(logits.size(1)),
                   on.flat<ops::SampleSettings>(settings), on.flat<float>(choices)},
            logits.size(0), logits.size(1));
  return choices;
}

}  // namespace hone::backends::cuda
