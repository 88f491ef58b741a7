#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "hone/ops/attention.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/kv_cache.h"
#include "hone/ops/losses.h"
#include "hone/ops/recurrence.h"
#include "hone/ops/sampling.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace hone::ops {

// A device's own way to talk to those of other processes.
class Collectives {
 public:
  Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  // Leaves `group` null if this build has no library for it.
  virtual void join(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                    std::chrono::seconds timeout, c10::intrusive_ptr<c10d::Backend>& group) = 0;
};

// A model's layers, for a back end to run in its own way. The functions last until the backward
// pass.
struct LayerStack {
  int64_t count = 0;
  int64_t recomputed = 0;  // So many need keep no activations for the backward pass.
  Precision precision = Precision::kFloat32;
  // The layers write a cache, or hand each other more than their outputs.
  bool has_side_effects = false;
  // With `again`, the layer runs a second time, for the backward pass.
  std::function<Tensor(int64_t layer, const Tensor& x, bool again)> forward;
  std::function<Tensors(int64_t layer)> parameters;
  // For weights that are sharded among processes. They may be null.
  std::function<void(int64_t layer)> before;
  std::function<Tensor(int64_t layer, const Tensor& output)> after;
};

// Repeats work outside autograd, without the host's part in it.
class Replay {
 public:
  Replay() = default;
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  virtual ~Replay() = default;

  // work(), whose result lasts until the next call. For one `variant` and the same shapes of
  // `inputs`, only their values may differ, and it may not wait for the device.
  virtual Tensor run(int64_t variant, const Tensors& inputs,
                     const std::function<Tensor()>& work) = 0;
};

// A moment of AdamW in 8 bits: see ops/moment_levels.h.
struct CodedMoment {
  Tensor codes;   // uint8, shaped like the weight.
  Tensor scales;  // [blocks]
};

// All that a device must provide. A run chooses one at its start, and nothing above asks which.
//
// This class is the reference: plain ATen, differentiated by autograd. A back end overrides what it
// does faster, and is tested against the rest. The functions of the same names in `ops` document
// each operation.
class Backend {
 public:
  explicit Backend(at::Device device) : device_(device) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string name() const { return "reference kernels"; }
  at::Device device() const { return device_; }
  // On all hosts, of a back end with a mesh of its own.
  virtual int64_t devices() const { return 1; }

  // The most that its tensors have taken at once, of a device that counts it.
  virtual std::optional<int64_t> peak_memory() const { return std::nullopt; }

  // Unless 0, batches must have a few fixed shapes, and so many parts: see data/lanes.h.
  virtual int64_t lanes() const { return 0; }
  // So many neighbouring lanes divide the experts among them: see ops/routing.h.
  virtual int64_t expert_lanes() const { return 1; }
  // Whether a pass over one row takes nearly as long as one over a micro-batch.
  virtual bool needs_large_batches() const { return lanes() > 0; }
  // For a back end that records operations: starts those so far, without waiting for them.
  virtual void flush() const {}

  // Between the host and the device.
  virtual Tensor upload(const Tensor& values) const { return values.to(device_); }
  // A copy of a matrix. A back end with a mesh of its own may divide it, and along `tp_dim`, if
  // that is not negative, among its tp ranks.
  virtual Tensor upload_matrix(const Tensor& values, int64_t tp_dim) const;
  // Of a batch's tensor, whose rows such a back end may divide among its lanes.
  virtual Tensor upload_by_lane(const Tensor& values) const { return upload(values); }
  // Where its devices are on several hosts, they all call this, and any one can read the result.
  virtual Tensor replicated(const Tensor& tensor) const { return tensor; }
  // A matrix of upload_matrix(), as a copy that its fsdp no longer divides.
  virtual Tensor gathered(const Tensor& matrix) const { return matrix; }
  virtual std::shared_ptr<const Segments> place(std::span<const data::Segment> segments,
                                                int64_t lanes) const;
  // Waits for the device once, and gives each tensor's values.
  virtual std::vector<std::vector<double>> read(const Tensors& tensors) const;

  // Lets it keep these as one tensor. They have one shape and type, and are of successive layers.
  virtual void stack(const Tensors& /*by_layer*/) const {}
  // Lets it lay these fp32 tensors end to end.
  virtual void join(const Tensors& /*tensors*/) const {}
  // For work that treats each value alike: the same tuples, such as a weight and its gradient, with
  // those that make up whole stacks, or that lie end to end, as one.
  virtual std::vector<Tensors> coalesce(std::vector<Tensors> tuples) const { return tuples; }

  // Whether affine() takes a trained weight in the products' precision, with a gradient in fp32.
  virtual bool takes_rounded_weights() const { return false; }

  // [tokens, hidden] to the same.
  virtual Tensor run_layers(const LayerStack& layers, const Tensor& x) const;

  // On rows. With `lanes`, each part of `rows` names only those in its own part of x.
  virtual Tensor select_rows(const Tensor& x, const Tensor& rows, int64_t lanes) const;
  virtual Tensor embed(const Tensor& table, const Tensor& ids) const;
  virtual Tensor norm(const Context& context, const Tensor& x, const Norm& layer) const;
  virtual Tensors norm_with_skip(const Context& context, const Tensor& x, const Norm& layer) const;
  virtual Tensor rotate(const Tensor& x, const Rotation& rotation) const;
  virtual Tensors rotate_projections(const Tensors& projections, const Rotation& rotation) const;
  virtual Tensors norm_and_rotate(const Context& context, const Tensors& projections,
                                  const std::array<Norm, 2>& norms, const Rotation& rotation) const;
  virtual Tensor activate(Activation kind, const Tensor& x, const Tensor& up) const;
  virtual Tensor dropout(const Tensor& x, const Tensor& keys, double rate) const;
  // [count * rows]: Random(key).bits(index) of each key, for `count` indices from `first` on.
  virtual Tensor random_bits(const Tensor& keys, uint64_t first, int64_t count) const;

  // Each layer's weight, bias and adapter's two matrices, plus the residual.
  virtual Tensors affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                         const Tensor& residual, const RematHints& hints) const;
  // A back end gets only layers without shards or DoRA here.
  virtual Tensors normed_linear(const Context& context, const Tensor& x, const Norm& norm,
                                std::span<const Linear> layers, bool remakes) const;
  virtual Tensor activated_linear(const Context& context, const Activated& input,
                                  const Linear& layer, const Tensor& residual,
                                  bool output_unread) const;
  virtual Tensor grouped_affine(const Context& context, const Tensor& x,
                                std::span<const Linear> layers, const Tensor& counts,
                                const RematHints& hints) const;
  virtual Tensor attention(const Context& context, const Tensor& query, const Tensor& key,
                           const Tensor& value, const Segments& segments,
                           const AttentionShape& shape) const;

  // Along a row.
  virtual Tensor convolve(const Tensor& x, const Tensor& weight,
                          const std::shared_ptr<const Lineage>& lineage) const;
  virtual Tensor delta_rule(const DeltaInputs& inputs,
                            const std::shared_ptr<const Lineage>& lineage) const;
  virtual Tensor resume_delta_rule(const DeltaInputs& inputs, Tensor& states) const;

  // On the vocabulary.
  virtual CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Head& head,
                                     const Tensor& targets, const Tensor& weights) const;
  virtual Tensor log_probabilities(const Context& context, const Tensor& hidden, const Head& head,
                                   const Tensor& targets, double temperature) const;
  virtual Divergence divergence(const Context& context, const Tensor& hidden, const Head& head,
                                const Teacher& teacher, const Tensor& weights) const;
  virtual Tensor sample(const Tensor& logits, const Tensor& settings, bool sorts) const;

  // On whole weights.
  virtual Tensor sum_of_squares(const Tensor& values) const;
  virtual void adamw(const AdamWStep& step, const Tensor& grad, const Tensor& weight,
                     const Tensor& mean, const Tensor& variance) const;
  virtual void coded_adamw(const AdamWStep& step, const Tensor& grad, const Tensor& weight,
                           const CodedMoment& mean, const CodedMoment& variance) const;
  // Fills the codes and the scales from an [out, in] matrix.
  virtual void quantize(const Tensor& matrix, const QuantizedWeight& out) const;
  virtual Tensor dequantize(const QuantizedWeight& weight, at::ScalarType type) const;
  // Lays out a weight that will not change again. Null if the products gain nothing by it.
  virtual std::shared_ptr<const PackedWeight> pack(const Context& context, const Weight& weight,
                                                   bool for_backward) const;

  virtual std::unique_ptr<KvCache> make_cache(const Context& context,
                                              const CacheShape& shape) const;
  // Null if that would gain nothing.
  virtual std::unique_ptr<Replay> make_replay() const { return nullptr; }

 protected:
  // [rows], with a gradient.
  static Tensor row_divergences(const Context& context, const Tensor& hidden, const Head& head,
                                const Teacher& teacher);

 private:
  at::Device device_;
};

}  // namespace hone::ops
