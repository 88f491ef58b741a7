#pragma once

#include <memory>
#include <optional>

#include "hone/ops/backend.h"

namespace hone::ops {

// What is asked of each row of logits. Each tensor is [rows].
struct Predictions {
  Tensor targets;  // int32
  Tensor weights;  // Of each loss; undefined when no gradient is wanted.
  Tensor losses;
  Tensor
      correct;  // bool: whether the target has the first of the largest logits. May be undefined.
  double temperature = 1;  // Divides the logits; the gradient is that of the quotients.

  Predictions rows(int64_t first, int64_t count) const;
};

// A head's three products on a chunk of rows. For the gradients, `chunk` holds that of the
// logits. Each result replaces what `out` held.
class HeadProducts {
 public:
  HeadProducts() = default;
  HeadProducts(const HeadProducts&) = delete;
  HeadProducts& operator=(const HeadProducts&) = delete;
  virtual ~HeadProducts() = default;

  virtual void logits(const Tensor& x, const Tensor& out) const = 0;
  virtual void input_grad(const Tensor& chunk, const Tensor& out) const = 0;
  virtual void weight_grad(const Tensor& x, const Tensor& chunk, const Tensor& out,
                           bool adds) const = 0;
};

// The rows in a chunk of logits. A trained head's gradient is passed over once for each chunk, so
// it takes as many as it may; for a frozen one, 128 rows already keep the products near their peak.
int64_t chunk_rows(const Linear& projection, int64_t logits_at_once);

// What eager back ends share: losses that hold only a chunk of the logits, and overwrite it by its
// gradient in the same pass. The functions on a chunk are in plain ATen here.
class ChunkedBackend : public Backend {
 public:
  using Backend::Backend;

  // Adds to the table's gradient in place. Autograd would make one for each micro-batch.
  Tensor embed(const Tensor& table, const Tensor& ids) const override;

  CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Head& head,
                             const Tensor& targets, const Tensor& weights) const override;
  Tensor log_probabilities(const Context& context, const Tensor& hidden, const Head& head,
                           const Tensor& targets, double temperature) const override;
  Divergence divergence(const Context& context, const Tensor& hidden, const Head& head,
                        const Teacher& teacher, const Tensor& weights) const override;

  // Multiplies the context's logits_at_once.
  virtual int64_t chunk_factor() const { return 1; }
  // The rows of each chunk but the last, when there are so many and a chunk may have `most`.
  virtual int64_t even_chunk(int64_t rows, int64_t most) const;
  // The values from one row of a chunk to the next.
  virtual int64_t chunk_stride(int64_t vocabulary) const;
  // Of logits that only a training loss reads. transformers has those in 16 bits too.
  virtual at::ScalarType rounded_logits_type(Precision /*precision*/) const { return at::kFloat; }
  // The weight outlives them.
  virtual std::unique_ptr<HeadProducts> head_products(const Context& context,
                                                      const Weight& weight) const = 0;
  // In place. `slopes`, if defined, gets the derivatives.
  virtual void cap_logits(const Tensor& chunk, double cap, const Tensor& slopes) const;
  virtual void add_column_sums(const Tensor& chunk, const Tensor& sums) const;
  // In place, by a tensor with one number.
  virtual void scale(const Tensor& values, const Tensor& factor) const;
  // Fills in the results and overwrites the logits: with weights, by the gradient of the weighted
  // sum of the losses. With a shard of the vocabulary, the ranks exchange four numbers a row.
  virtual void softmax_cross_entropy(const Tensor& chunk, const Predictions& predictions,
                                     const std::optional<TpShard>& shard) const;
  // Gives each row's divergence, and overwrites the student's logits by the weighted sum's
  // gradient.
  virtual Tensor compare_logits(const Tensor& learned, const Tensor& taught, const Teacher& teacher,
                                const Tensor& weights) const;
};

}  // namespace hone::ops
