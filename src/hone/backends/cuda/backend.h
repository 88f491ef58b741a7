#pragma once

#include <bitset>

#include "hone/backends/cuda/driver.h"
#include "hone/ops/chunked/backend.h"

namespace hone::backends::cuda {

// What the self-check may turn off.
enum class Kernel {
  kCopy,
  kNorm,
  kRotate,
  kNormRotate,
  kActivate,
  kDropout,
  kExpand,
  kProduct,
  kGroupedProduct,
  kCrossEntropy,
  kFlashAttention,
  kCudnnAttention,
  kPagedAttention,
  kSample,
  kAdamW,
  kGraph
};

class MergedWeights;
class SpareColumns;

// cuBLAS, libtorch's attention, and hone's own kernels on rows. In bf16 the activations are bf16
// too, but for the residual stream. It keeps every product's input, and computes none again.
class Cuda final : public ops::ChunkedBackend {
 public:
  // A GPU needs more rows of logits to be busy. With so much memory, it can spare them.
  static int64_t chunk_factor_for(int64_t memory);
  // The most that a block of attention outside libtorch's kernels has.
  static constexpr int64_t kScoresAtOnce = int64_t{1} << 24;

  // backend.cpp
  Cuda(at::Device device, Card card);
  ~Cuda() override;

  std::string name() const override { return card_.name; }
  const Card& card() const { return card_; }
  std::optional<int64_t> peak_memory() const override { return driver()->peak_memory(); }
  bool needs_large_batches() const override { return true; }
  Tensor upload(const Tensor& values) const override;
  void join(const Tensors& tensors) const override;
  std::vector<Tensors> coalesce(std::vector<Tensors> tuples) const override;
  bool takes_rounded_weights() const override { return true; }

  bool uses(Kernel kernel) const { return !kernels_off_[static_cast<size_t>(kernel)]; }
  // Leaves that operation to its reference.
  void turn_off(Kernel kernel) { kernels_off_.set(static_cast<size_t>(kernel)); }
  // The same, with nothing remembered of earlier work.
  std::unique_ptr<Cuda> afresh() const;

  SpareColumns& spare_columns() const { return *spare_columns_; }
  MergedWeights& merged_weights() const { return *merged_weights_; }

  // norm.cpp
  Tensor norm(const ops::Context& context, const Tensor& x, const ops::Norm& layer) const override;
  Tensors norm_with_skip(const ops::Context& context, const Tensor& x,
                         const ops::Norm& layer) const override;

  // rope.cpp
  Tensors rotate_projections(const Tensors& projections,
                             const ops::Rotation& rotation) const override;
  Tensors norm_and_rotate(const ops::Context& context, const Tensors& projections,
                          const std::array<ops::Norm, 2>& norms,
                          const ops::Rotation& rotation) const override;

  // elementwise.cpp
  Tensor activate(ops::Activation kind, const Tensor& x, const Tensor& up) const override;
  Tensor dropout(const Tensor& x, const Tensor& keys, double rate) const override;
  Tensor random_bits(const Tensor& keys, uint64_t first, int64_t count) const override;

  // weights.cpp
  Tensor dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const override;
  void dequantize(const ops::QuantizedWeight& weight, const Tensor& out) const;
  std::shared_ptr<const ops::PackedWeight> pack(const ops::Context& context,
                                                const ops::Weight& weight,
                                                bool for_backward) const override;
  Tensor sum_of_squares(const Tensor& values) const override;
  void adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
             const Tensor& mean, const Tensor& variance) const override;

  // linear.cpp
  Tensors affine(const ops::Context& context, const Tensor& x, std::span<const ops::Linear> layers,
                 const Tensor& residual, const ops::RematHints& hints) const override;

  // experts.cpp
  Tensor grouped_affine(const ops::Context& context, const Tensor& x,
                        std::span<const ops::Linear> layers, const Tensor& counts,
                        const ops::RematHints& hints) const override;

  // head.cpp
  int64_t chunk_factor() const override { return chunk_factor_for(card_.memory); }
  int64_t even_chunk(int64_t rows, int64_t most) const override;
  int64_t chunk_stride(int64_t vocabulary) const override;
  at::ScalarType rounded_logits_type(ops::Precision precision) const override;
  std::unique_ptr<ops::HeadProducts> head_products(const ops::Context& context,
                                                   const ops::Weight& weight) const override;
  void softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                             const std::optional<ops::TpShard>& shard) const override;
  Tensor sample(const Tensor& logits, const Tensor& settings, bool sorts) const override;

  // attention.cpp
  std::shared_ptr<const ops::Segments> place(std::span<const data::Segment> segments,
                                             int64_t lanes) const override;
  Tensor attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                   const Tensor& value, const ops::Segments& segments,
                   const ops::AttentionShape& shape) const override;

  // cache.cpp
  std::unique_ptr<ops::KvCache> make_cache(const ops::Context& context,
                                           const ops::CacheShape& shape) const override;

  // graphs.cpp
  std::unique_ptr<ops::Replay> make_replay() const override;

 private:
  class Graphs;

  // While it is set, it stands in for upload().
  mutable std::function<Tensor(const Tensor&)> uploader_;
  Card card_;
  std::bitset<32> kernels_off_;
  std::unique_ptr<SpareColumns> spare_columns_;
  std::unique_ptr<MergedWeights> merged_weights_;
};

}  // namespace hone::backends::cuda
