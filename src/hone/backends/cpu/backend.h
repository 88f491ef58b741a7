#pragma once

#include "hone/ops/chunked/backend.h"

namespace hone::backends::cpu {

// hone's own kernels. Activations are handed on in fp32, weights are packed, and the gradients of
// weights are summed in place.
class Cpu final : public ops::ChunkedBackend {
 public:
  Cpu() : ChunkedBackend(at::kCPU) {}

  std::string name() const override;

  // rows.cpp
  Tensor norm(const ops::Context& context, const Tensor& x, const ops::Norm& layer) const override;
  Tensor rotate(const Tensor& x, const ops::Rotation& rotation) const override;
  Tensor activate(ops::Activation kind, const Tensor& x, const Tensor& up) const override;
  Tensor dropout(const Tensor& x, const Tensor& keys, double rate) const override;
  Tensor random_bits(const Tensor& keys, uint64_t first, int64_t count) const override;

  // linear.cpp
  Tensors affine(const ops::Context& context, const Tensor& x, std::span<const ops::Linear> layers,
                 const Tensor& residual, const ops::RematHints& hints) const override;
  Tensors normed_linear(const ops::Context& context, const Tensor& x, const ops::Norm& norm,
                        std::span<const ops::Linear> layers, bool remakes) const override;
  // In bf16, it keeps the activation's inputs in bf16.
  Tensor activated_linear(const ops::Context& context, const ops::Activated& input,
                          const ops::Linear& layer, const Tensor& residual,
                          bool output_unread) const override;
  // All groups are multiplied in one round of the threads.
  Tensor grouped_affine(const ops::Context& context, const Tensor& x,
                        std::span<const ops::Linear> layers, const Tensor& counts,
                        const ops::RematHints& hints) const override;

  // attention.cpp
  Tensor attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                   const Tensor& value, const ops::Segments& segments,
                   const ops::AttentionShape& shape) const override;
  std::unique_ptr<ops::KvCache> make_cache(const ops::Context& context,
                                           const ops::CacheShape& shape) const override;

  // recurrence.cpp
  Tensor convolve(const Tensor& x, const Tensor& weight,
                  const std::shared_ptr<const ops::Lineage>& lineage) const override;
  Tensor delta_rule(const ops::DeltaInputs& inputs,
                    const std::shared_ptr<const ops::Lineage>& lineage) const override;
  Tensor resume_delta_rule(const ops::DeltaInputs& inputs, Tensor& states) const override;

  // head.cpp
  std::unique_ptr<ops::HeadProducts> head_products(const ops::Context& context,
                                                   const ops::Weight& weight) const override;
  void cap_logits(const Tensor& chunk, double cap, const Tensor& slopes) const override;
  void add_column_sums(const Tensor& chunk, const Tensor& sums) const override;
  void scale(const Tensor& values, const Tensor& factor) const override;
  void softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                             const std::optional<ops::TpShard>& shard) const override;
  Tensor compare_logits(const Tensor& learned, const Tensor& taught, const ops::Teacher& teacher,
                        const Tensor& weights) const override;

  // weights.cpp
  Tensor sum_of_squares(const Tensor& values) const override;
  void adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
             const Tensor& mean, const Tensor& variance) const override;
  void coded_adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
                   const ops::CodedMoment& mean, const ops::CodedMoment& variance) const override;
  void quantize(const Tensor& matrix, const ops::QuantizedWeight& out) const override;
  Tensor dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const override;
  std::shared_ptr<const ops::PackedWeight> pack(const ops::Context& context,
                                                const ops::Weight& weight,
                                                bool for_backward) const override;
};

}  // namespace hone::backends::cpu
