#pragma once

#include <bitset>

#include "hone/backends/cuda/driver.h"
#include "hone/ops/chunked/backend.h"

namespace hone::backends::cuda {

enum class Kernel {
  kNorm,
  kRotate,
  kActivate,
  kDropout,
  kExpand,
  kProduct,
  kCrossEntropy,
  kAttention,
  kAdamW
};

// cuBLAS, libtorch's flash attention, and hone's own kernels on rows. Activations are fp32.
class Cuda final : public ops::ChunkedBackend {
 public:
  // A GPU needs more rows of logits to be busy, and has the memory for them.
  static constexpr int64_t kChunkFactor = 8;

  Cuda(at::Device device, std::string card) : ChunkedBackend(device), card_(std::move(card)) {}

  std::string name() const override { return card_; }
  int64_t chunk_factor() const override { return kChunkFactor; }

  bool uses(Kernel kernel) const { return !kernels_off_[static_cast<size_t>(kernel)]; }
  // Leaves that operation to its reference.
  void turn_off(Kernel kernel) { kernels_off_.set(static_cast<size_t>(kernel)); }

  // rowwise.cpp
  Tensor norm(const Tensor& x, const ops::Norm& layer) const override;
  Tensor rotate(const Tensor& x, const ops::Rotation& rotation) const override;
  Tensor activate(ops::Activation kind, const Tensor& x, const Tensor& up) const override;
  Tensor dropout(const Tensor& x, const Tensor& keys, double rate) const override;
  void softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                             const std::optional<ops::TpShard>& shard) const override;
  Tensor dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const override;
  Tensor sum_of_squares(const Tensor& values) const override;
  void adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
             const Tensor& mean, const Tensor& variance) const override;

  // products.cpp
  Tensors affine(const ops::Context& context, const Tensor& x, std::span<const ops::Linear> layers,
                 const Tensor& residual, const ops::RematHints& hints) const override;
  std::unique_ptr<ops::HeadProducts> head_products(const ops::Context& context,
                                                   const ops::Weight& weight) const override;

  // attention.cpp
  std::shared_ptr<const ops::Segments> place(std::span<const data::Segment> segments,
                                             int64_t lanes) const override;
  Tensor attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                   const Tensor& value, const ops::Segments& segments,
                   const ops::AttentionShape& shape) const override;
  std::unique_ptr<ops::KvCache> make_cache(const ops::Context& context,
                                           const ops::CacheShape& shape) const override;

 private:
  std::string card_;
  std::bitset<32> kernels_off_;
};

}  // namespace hone::backends::cuda
