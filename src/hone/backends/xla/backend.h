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
  int64_t devices() const override { return runtime_.mesh().size(); }
  int64_t lanes() const override { return runtime_.mesh().size(kData); }
  int64_t expert_lanes() const override { return runtime_.mesh().size(kEp); }
  void flush() const override { runtime_.flush(); }
  Tensor upload_matrix(const Tensor& values, int64_t tp_dim) const override;
  Tensor upload_by_lane(const Tensor& values) const override;
  Tensor replicated(const Tensor& tensor) const override { return runtime_.replicated(tensor); }
  Tensor gathered(const Tensor& matrix) const override;
  std::vector<std::vector<double>> read(const Tensors& tensors) const override;
  // Every layer is computed again in the backward pass.
  Tensor run_layers(const ops::LayerStack& layers, const Tensor& x) const override;
  Tensor select_rows(const Tensor& x, const Tensor& rows, int64_t lanes) const override;

  // stacks.cpp
  void stack(const Tensors& by_layer) const override;
  std::vector<Tensors> coalesce(std::vector<Tensors> tuples) const override;

  // products.cpp
  Tensor embed(const Tensor& table, const Tensor& ids) const override;
  Tensors affine(const ops::Context& context, const Tensor& x, std::span<const ops::Linear> layers,
                 const Tensor& residual, const ops::RematHints& hints) const override;

  // experts.cpp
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

// Asks that x and its gradient lie so.
Tensor laid_out(const Tensor& x, const Layout& layout);
// Their rows are divided among the lanes, if they can be, and their other dimensions lie as
// `others` says.
Tensor by_lanes(const Tensor& x, Axes others = 0);

// A weight as its products need it: whole along fsdp and ep. It is rounded first, so that fewer
// bytes travel.
Tensor gathered_weight(ops::Precision precision, const Tensor& weight);
// If it is trained, that as [lanes, out, in]. affine() takes such a weight too, and its gradient
// then stays on each lane's own devices.
Tensor weight_for_each_lane(ops::Precision precision, const Tensor& weight, int64_t lanes);

// [..., m, k] times [..., k, n], outside autograd. The factors are rounded to `type`, and the sums
// to `result`. The tensor is fp32 all the same, and XLA widens it where it is used.
Tensor multiply(at::ScalarType type, const Tensor& left, const Tensor& right,
                at::ScalarType result);
// The same in 8 bits. The factors are turned in `type`.
Tensor multiply_in_int8(at::ScalarType type, const Tensor& left, const Tensor& right);
// Either with a backward pass, in which the right factor's gradient is neither rounded nor computed
// in 8 bits.
Tensor product(ops::Precision precision, const Tensor& left, const Tensor& right,
               at::ScalarType result = at::kFloat, bool in_int8 = false);

}  // namespace hone::backends::xla
