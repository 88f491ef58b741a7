#pragma once

#include "hone/backends/xla/runtime.h"
#include "hone/ops/backend.h"

namespace hone::backends::xla {

// Records the step and runs it as a few XLA programs, on all the plug-in's devices. What it does
// not override is the reference, traced.
class Xla final : public ops::Backend {
 public:
  explicit Xla(Runtime& runtime) : Backend(kDevice), runtime_(runtime) {}

  // backend.cpp
  std::string name() const override;
  int64_t lanes() const override { return runtime_.mesh().size(kData); }
  void flush() const override { runtime_.flush(); }
  Tensor upload_matrix(const Tensor& values, int64_t tp_dim) const override;
  std::vector<std::vector<double>> read(const Tensors& tensors) const override;
  // Every layer is computed again in the backward pass.
  Tensor run_layers(const ops::LayerStack& layers, const Tensor& x) const override;
  Tensor select_rows(const Tensor& x, const Tensor& rows, int64_t lanes) const override;

  // products.cpp
  Tensors affine(const ops::Context& context, const Tensor& x, std::span<const ops::Linear> layers,
                 const Tensor& residual, const ops::RematHints& hints) const override;
  Tensor grouped_affine(const ops::Context& context, const Tensor& x,
                        std::span<const ops::Linear> layers, const Tensor& counts,
                        const ops::RematHints& hints) const override;

  // attention.cpp
  std::shared_ptr<const ops::Segments> place(std::span<const data::Segment> segments,
                                             int64_t lanes) const override;
  Tensor attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                   const Tensor& value, const ops::Segments& segments,
                   const ops::AttentionShape& shape) const override;

  // cache.cpp
  std::unique_ptr<ops::KvCache> make_cache(const ops::Context& context,
                                           const ops::CacheShape& shape) const override;

  // losses.cpp
  ops::CrossEntropy cross_entropy(const ops::Context& context, const Tensor& hidden,
                                  const ops::Head& head, const Tensor& targets,
                                  const Tensor& weights) const override;
  Tensor log_probabilities(const ops::Context& context, const Tensor& hidden, const ops::Head& head,
                           const Tensor& targets, double temperature) const override;
  ops::Divergence divergence(const ops::Context& context, const Tensor& hidden,
                             const ops::Head& head, const ops::Teacher& teacher,
                             const Tensor& weights) const override;

 private:
  Runtime& runtime_;
};

// x and its gradient with their rows divided among the lanes, if they can be, and with their other
// dimensions as `others` says.
Tensor by_lanes(const Tensor& x, Axes others = 0);

// [lanes * rows, ...] to [blocks, lanes * rows / blocks, ...], so that each block has a part of
// every lane.
Tensor to_blocks(const Tensor& x, int64_t lanes, int64_t blocks);
Tensor from_blocks(const Tensor& x, int64_t lanes);

// A weight as its products need it: whole along fsdp. It is rounded first, so that fewer bytes
// travel.
Tensor gathered_weight(ops::Precision precision, const Tensor& weight);

// [..., m, k] times [..., k, n]. Both passes round their factors to the precision.
Tensor product(ops::Precision precision, const Tensor& left, const Tensor& right);

// Softmax attention of [batch, queries, heads * head size] on keys and values of
// [batch, keys, their width]. `hidden` is [batch, queries, keys], and true where a key is not seen.
// `kept`, if defined, is dropout's [batch, heads, queries, keys].
Tensor masked_attention(ops::Precision precision, const Tensors& inputs, const Tensor& hidden,
                        const Tensor& kept, const ops::AttentionShape& shape);

}  // namespace hone::backends::xla
