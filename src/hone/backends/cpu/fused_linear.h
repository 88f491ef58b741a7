#pragma once

#include "hone/backends/cpu/kernels/low_rank.h"
#include "hone/backends/cpu/weights.h"
#include "hone/ops/linear.h"

namespace hone::backends::cpu {

struct RowRange {
  int64_t first;
  int64_t count;
};

// Layers that each read all of x and have an output of their own. With `groups`, each has its range
// of the rows instead, in x and in one shared output. It does not keep x.
class FusedLinear {
 public:
  FusedLinear(ops::Context context, std::span<const ops::Linear> layers,
              std::vector<RowRange> groups = {});

  Tensors forward(const kernels::cpu::RowSource& x, const Tensor& residual, bool output_unread);

  // Whether backward() reads x.
  bool has_trained_matrices() const;
  // Adds to the parameters' gradients, and gives that of x if it is wanted.
  Tensor backward(const kernels::cpu::RowSource& x, std::span<const Tensor> out_grads,
                  bool wants_x_grad) const;

 private:
  using SharedGrads = std::span<const kernels::cpu::SharedRows>;

  size_t output_of(size_t layer) const { return groups_.empty() ? layer : 0; }
  template <class View>
  View own_rows(const View& all, size_t layer) const {
    return groups_.empty() ? all : all.row_range(groups_[layer].first, groups_[layer].count);
  }
  kernels::Matrix grad_of(SharedGrads grads, size_t layer) const {
    return own_rows(grads[output_of(layer)].matrix(), layer);
  }
  bool has_adapters() const;
  bool has_trained_weights() const;
  // What the products with the weights and the adapters read.
  kernels::cpu::SharedRows::Forms forms() const;
  // What the layer's adapter reads of x, if it has dropout.
  std::optional<kernels::cpu::RowSource> dropped(const kernels::cpu::RowSource& x,
                                                 size_t layer) const;

  void narrow(const kernels::cpu::RowSource& x, const kernels::Matrix& shared);
  Tensors narrow_grads_of(SharedGrads grads) const;
  std::vector<kernels::cpu::Term> input_terms(SharedGrads grads, const Tensors& narrow_grads,
                                              size_t layer) const;
  Tensor input_grad(SharedGrads grads, const Tensors& narrow_grads) const;
  void add_weight_grads(const kernels::cpu::RowSource& x, SharedGrads grads) const;
  void add_adapter_grads(const kernels::cpu::RowSource& x, SharedGrads grads,
                         const Tensors& narrow_grads) const;

  ops::Context context_;
  std::vector<ops::Linear> layers_;
  std::vector<WeightTerms> weights_;
  std::vector<RowRange> groups_;
  Tensors narrow_;        // For each adapter, [rows, rank]: scale * dropout(x) A^T.
  Tensors dropout_keys_;  // For each adapter with dropout.
};

}  // namespace hone::backends::cpu
