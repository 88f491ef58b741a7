
#include <ATen/ops/cat.h>

#include <algorithm>
#include <utility>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/rowwise.h"
#include "hone/backends/cpu/weights.h"
#include "hone/base/error.h"
#include "hone/base/profile.h"
#include "hone/ops/autograd.h"
#include "hone/ops/elementwise.h"

namespace hone::backends::cpu {
namespace {

using ops::Adapter;
using ops::Context;
using ops::gradient_of;
using ops::is_trained;
using ops::Linear;
using ops::RematHints;

// Products that wait to be computed together.
class Products {
 public:
  explicit Products(const Context& context) : precision_(context.precision) {}

  void add(kernels::cpu::Product product) { waiting_.push_back(std::move(product)); }

  void add_to(const Tensor& sum, const kernels::cpu::Term& term) {
    add({{term}, rows_of(sum), {1, rows_of(sum)}});
  }

  // Its values are there after compute().
  Tensor result_of(const kernels::cpu::Term& term, double scale = 1) {
    Tensor out = new_floats({term.left.rows, term.right.cols});
    add({{term}, rows_of(out), {static_cast<float>(scale)}});
    return out;
  }

  void compute() { kernels::cpu::matmul(std::exchange(waiting_, {}), precision_); }

 private:
  ops::Precision precision_;
  std::vector<kernels::cpu::Product> waiting_;
};

kernels::cpu::Term adapter_term(const kernels::Matrix& x, const Tensor& matrix,
                                const std::shared_ptr<const ops::PackedWeight>& packed) {
  return {x, matrix_of(matrix).transposed(), forward_factor(packed.get())};
}

struct AdapterInput {
  AdapterInput(const Context& context, const Tensor& x, const kernels::cpu::SharedRows& shared,
               const Adapter& adapter)
      : dropped(adapter_input(context, x, adapter)),
        matrix(dropped.is_same(x) ? shared.matrix() : matrix_of(dropped)) {}

  Tensor dropped;
  kernels::Matrix matrix;
};

struct RowRange {
  int64_t first;
  int64_t count;
};

// Layers that each read all of x and have an output of their own. With `groups`, each has its range
// of the rows instead, in x and in one shared output.
class FusedLinear {
 public:
  FusedLinear(Context context, Tensor x, std::span<const Linear> layers,
              std::vector<RowRange> groups = {})
      : context_(std::move(context)),
        x_(std::move(x)),
        layers_(layers.begin(), layers.end()),
        groups_(std::move(groups)),
        narrow_(layers.size()),
        wants_x_grad_(x_.requires_grad()) {
    for (const Linear& layer : layers) weights_.emplace_back(context_, layer.weight);
  }

  Tensors forward(const Tensor& residual, const RematHints& hints) {
    const at::NoGradGuard no_graph;
    const profile::Zone zone("linear");
    const kernels::cpu::SharedRows x(matrix_of(x_), context_.precision, has_int8());
    narrow(x);
    Products products(context_);
    Tensors outputs;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Linear& layer = layers_[i];
      std::vector<kernels::cpu::Term> terms;
      terms.push_back(weights_[i].forward(own_rows(x.matrix(), i), own_rows(x.codes(), i)));
      if (const auto& adapter = layer.adapter) {
        terms.push_back(adapter_term(matrix_of(narrow_[i]), adapter->b, adapter->packed_b));
      }
      if (i == output_of(i)) outputs.push_back(new_floats({x_.size(0), layer.outputs()}));
      products.add({std::move(terms),
                    own_rows(rows_of(outputs.back()), i),
                    {1, rows_of(residual), floats_of(layer.bias)}});
    }
    if (!hints.output_unread) products.compute();
    remake_x_ = hints.remake_input;
    if (remake_x_) x_.reset();
    return outputs;
  }

  Tensor backward(const Tensors& out_grads) const {
    const profile::Zone zone("linear, input gradient");
    std::vector<kernels::cpu::SharedRows> grads;
    for (const Tensor& grad : out_grads)
      grads.emplace_back(matrix_of(grad), context_.precision, wants_x_grad_ && has_int8());
    const Tensors narrow_grads = narrow_grads_of(grads);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!is_trained(layers_[i].bias)) continue;
      kernels::cpu::add_column_sums(own_rows(rows_of(out_grads[output_of(i)]), i),
                                    floats_of(gradient_of(layers_[i].bias)));
    }
    // Before the weights' gradients, while each thread still has its own rows in cache.
    Tensor x_grad;
    if (wants_x_grad_) {
      x_grad = groups_.empty() ? input_grad(grads, narrow_grads)
                               : grouped_input_grad(grads, narrow_grads);
    }
    add_weight_grads(grads, narrow_grads);
    return x_grad;
  }

 private:
  size_t output_of(size_t layer) const { return groups_.empty() ? layer : 0; }

  template <class View>
  View own_rows(const View& all, size_t layer) const {
    return groups_.empty() ? all : all.row_range(groups_[layer].first, groups_[layer].count);
  }

  kernels::Matrix grad_of(std::span<const kernels::cpu::SharedRows> grads, size_t layer) const {
    return own_rows(grads[output_of(layer)].matrix(), layer);
  }

  kernels::cpu::Term input_term(std::span<const kernels::cpu::SharedRows> grads,
                                size_t layer) const {
    return weights_[layer].input_grad(grad_of(grads, layer),
                                      own_rows(grads[output_of(layer)].codes(), layer));
  }

  bool has_int8() const { return std::ranges::any_of(weights_, &WeightTerms::is_int8); }

  bool has_adapters() const {
    return std::ranges::any_of(layers_,
                               [](const Linear& layer) { return layer.adapter.has_value(); });
  }

  void narrow(const kernels::cpu::SharedRows& x) {
    if (!has_adapters()) return;
    const profile::Zone zone("adapters");
    Products products(context_);
    std::vector<AdapterInput> inputs;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (const auto& adapter = layers_[i].adapter) {
        const AdapterInput& input = inputs.emplace_back(context_, x_, x, *adapter);
        narrow_[i] = products.result_of(
            adapter_term(own_rows(input.matrix, i), adapter->a, adapter->packed_a), adapter->scale);
      }
    }
    products.compute();
  }

  Tensors narrow_grads_of(std::span<const kernels::cpu::SharedRows> grads) const {
    Tensors narrow_grads(layers_.size());
    if (!has_adapters()) return narrow_grads;
    const profile::Zone zone("adapters, backward");
    Products products(context_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (const auto& adapter = layers_[i].adapter) {
        narrow_grads[i] =
            products.result_of({grad_of(grads, i), matrix_of(adapter->b)}, adapter->scale);
      }
    }
    products.compute();
    return narrow_grads;
  }

  void add_weight_grads(std::span<const kernels::cpu::SharedRows> grads,
                        const Tensors& narrow_grads) const {
    const auto learns = [](const Linear& layer) {
      return is_trained(layer.weight.values) || layer.adapter;
    };
    if (std::ranges::none_of(layers_, learns)) return;
    const profile::Zone zone(layers_[0].adapter ? "adapters, backward" : "linear, weight gradient");
    const Tensor x = remake_x_ ? remake_x_() : x_;
    const kernels::cpu::SharedRows shared(matrix_of(x), context_.precision);
    Products products(context_);
    std::vector<AdapterInput> inputs;
    std::vector<std::pair<Tensor, Tensor>> b_grads;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Linear& layer = layers_[i];
      const kernels::Matrix grad = grad_of(grads, i);
      if (is_trained(layer.weight.values)) {
        products.add_to(gradient_of(layer.weight.values),
                        weights_[i].weight_grad(own_rows(shared.matrix(), i), grad));
      }
      if (!layer.adapter) continue;
      const Adapter& adapter = *layer.adapter;
      if (is_trained(adapter.b)) {
        // Computed transposed, so that the large factor is read along its rows.
        b_grads.emplace_back(gradient_of(adapter.b),
                             products.result_of({matrix_of(narrow_[i]).transposed(), grad}));
      }
      if (is_trained(adapter.a)) {
        const AdapterInput& input = inputs.emplace_back(context_, x, shared, adapter);
        products.add_to(gradient_of(adapter.a),
                        {matrix_of(narrow_grads[i]).transposed(), own_rows(input.matrix, i)});
      }
    }
    products.compute();
    for (const auto& [sum, transposed] : b_grads) sum.add_(transposed.t());
  }

  Tensor input_grad(std::span<const kernels::cpu::SharedRows> grads,
                    const Tensors& narrow_grads) const {
    std::vector<kernels::cpu::Term> terms;
    std::vector<std::pair<kernels::cpu::Term, const Adapter*>> masked;
    for (size_t i = 0; i < layers_.size(); ++i) {
      terms.push_back(input_term(grads, i));
      if (const auto& adapter = layers_[i].adapter) {
        const kernels::cpu::Term term{matrix_of(narrow_grads[i]), matrix_of(adapter->a)};
        if (context_.drops(adapter->dropout)) {
          masked.emplace_back(term, &*adapter);
        } else {
          terms.push_back(term);
        }
      }
    }
    Tensor x_grad = new_floats({grads[0].matrix().rows, layers_[0].inputs()});
    kernels::cpu::matmul(terms, context_.precision, rows_of(x_grad));
    for (const auto& [term, adapter] : masked) {
      const Tensor unmasked = new_floats(x_grad.sizes());
      kernels::cpu::matmul(term, context_.precision, rows_of(unmasked));
      kernels::cpu::dropout(rows_of(unmasked),
                            keys_of(dropout_keys(context_, adapter->site, adapter->first_input)),
                            adapter->dropout,
                            /*add=*/true, rows_of(x_grad));
    }
    return x_grad;
  }

  Tensor grouped_input_grad(std::span<const kernels::cpu::SharedRows> grads,
                            const Tensors& narrow_grads) const {
    Tensor x_grad = new_floats({grads[0].matrix().rows, layers_[0].inputs()});
    Products products(context_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      std::vector<kernels::cpu::Term> terms;
      terms.push_back(input_term(grads, i));
      if (const auto& adapter = layers_[i].adapter)
        terms.push_back({matrix_of(narrow_grads[i]), matrix_of(adapter->a)});
      products.add({std::move(terms), own_rows(rows_of(x_grad), i)});
    }
    products.compute();
    return x_grad;
  }

  Context context_;
  Tensor x_;
  std::vector<Linear> layers_;
  std::vector<WeightTerms> weights_;
  std::vector<RowRange> groups_;
  Tensors narrow_;  // For each adapter, [rows, rank]: scale * dropout(x) A^T.
  bool wants_x_grad_;
  std::function<Tensor()> remake_x_;
};

Tensors fused_affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                     std::vector<RowRange> groups, const Tensor& residual,
                     const RematHints& hints) {
  FusedLinear fused(context, x, layers, std::move(groups));
  Tensors outputs = fused.forward(residual, hints);
  return ops::with_backward(
      std::move(outputs), {x, residual}, ops::tensors_of(layers),
      [fused = std::move(fused), adds = is_trained(residual)](const Tensors& grads) -> Tensors {
        return {fused.backward(grads), adds ? grads[0] : Tensor()};
      });
}

}  // namespace

Tensors Cpu::affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                    const Tensor& residual, const RematHints& hints) const {
  return fused_affine(context, x, layers, {}, residual, hints);
}

Tensor Cpu::grouped_affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                           const Tensor& counts, const RematHints& hints) const {
  const auto drops = [&](const Linear& layer) {
    return layer.adapter && context.drops(layer.adapter->dropout);
  };
  if (std::ranges::any_of(layers, drops))
    return Backend::grouped_affine(context, x, layers, counts, hints);
  const auto* sizes = counts.const_data_ptr<int64_t>();
  std::vector<Linear> used;
  std::vector<RowRange> groups;
  int64_t first = 0;
  for (size_t i = 0; i < layers.size(); first += sizes[i++]) {
    if (sizes[i] == 0) continue;
    used.push_back(layers[i]);
    groups.push_back({first, sizes[i]});
  }
  require(first == x.size(0), "grouped_affine: the groups have {} rows of {}", first, x.size(0));
  return fused_affine(context, x, used, std::move(groups), {}, hints)[0];
}

}  // namespace hone::backends::cpu
