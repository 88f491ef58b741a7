#include "hone/backends/cpu/fused_linear.h"

#include <algorithm>
#include <utility>

#include "hone/backends/cpu/kernels/rowwise.h"
#include "hone/base/profile.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cpu {
namespace {

using kernels::cpu::RowSource;
using kernels::cpu::SharedRows;
using kernels::cpu::Term;
using ops::gradient_of;
using ops::is_trained;

// Products that wait to be computed together.
class Products {
 public:
  explicit Products(const ops::Context& context) : precision_(context.precision) {}

  void add(kernels::cpu::Product product) { waiting_.push_back(std::move(product)); }

  // Its values are there after compute().
  Tensor result_of(const Term& term, double scale = 1) {
    Tensor out = new_floats({term.left.rows, term.right.cols});
    add({{term}, rows_of(out), {static_cast<float>(scale)}});
    return out;
  }

  void compute() { kernels::cpu::matmul(std::exchange(waiting_, {}), precision_); }

 private:
  ops::Precision precision_;
  std::vector<kernels::cpu::Product> waiting_;
};

Term adapter_term(const kernels::Matrix& x, const Tensor& matrix,
                  const std::shared_ptr<const ops::PackedWeight>& packed) {
  return {x, matrix_of(matrix).transposed(), forward_factor(packed.get())};
}

}  // namespace

FusedLinear::FusedLinear(ops::Context context, std::span<const ops::Linear> layers,
                         std::vector<RowRange> groups)
    : context_(std::move(context)),
      layers_(layers.begin(), layers.end()),
      groups_(std::move(groups)),
      narrow_(layers.size()) {
  for (const ops::Linear& layer : layers) {
    weights_.emplace_back(context_, layer.weight);
    const auto& adapter = layer.adapter;
    dropout_keys_.push_back(adapter && context_.drops(adapter->dropout)
                                ? dropout_keys(context_, adapter->site, adapter->first_input)
                                : Tensor());
  }
}

bool FusedLinear::has_adapters() const {
  return std::ranges::any_of(layers_, [](const ops::Linear& it) { return it.adapter.has_value(); });
}

bool FusedLinear::has_trained_weights() const {
  return std::ranges::any_of(layers_,
                             [](const ops::Linear& it) { return is_trained(it.weight.values); });
}

bool FusedLinear::has_trained_matrices() const { return has_adapters() || has_trained_weights(); }

SharedRows::Forms FusedLinear::forms() const {
  return {.values = has_adapters() || !std::ranges::all_of(weights_, &WeightTerms::is_int8),
          .codes = std::ranges::any_of(weights_, &WeightTerms::is_int8)};
}

std::optional<RowSource> FusedLinear::dropped(const RowSource& x, size_t layer) const {
  if (!dropout_keys_[layer].defined()) return std::nullopt;
  return dropped_rows(x, keys_of(dropout_keys_[layer]), layers_[layer].adapter->dropout);
}

Tensors FusedLinear::forward(const RowSource& x, const Tensor& residual, bool output_unread) {
  const at::NoGradGuard no_graph;
  const profile::Zone zone("linear");
  const SharedRows shared(x, context_.precision, forms());
  narrow(x, shared.matrix());
  Products products(context_);
  Tensors outputs;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const ops::Linear& layer = layers_[i];
    std::vector<Term> terms;
    terms.push_back(weights_[i].forward(own_rows(shared.matrix(), i), own_rows(shared.codes(), i)));
    if (const auto& adapter = layer.adapter)
      terms.push_back(adapter_term(matrix_of(narrow_[i]), adapter->b, adapter->packed_b));
    if (i == output_of(i)) outputs.push_back(new_floats({x.stored.rows, layer.outputs()}));
    products.add({std::move(terms),
                  own_rows(rows_of(outputs.back()), i),
                  {1, rows_of(residual), floats_of(layer.bias)}});
  }
  if (!output_unread) products.compute();
  return outputs;
}

void FusedLinear::narrow(const RowSource& x, const kernels::Matrix& shared) {
  if (!has_adapters()) return;
  const profile::Zone zone("adapters");
  Products products(context_);
  std::vector<SharedRows> inputs;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const auto& adapter = layers_[i].adapter;
    if (!adapter) continue;
    kernels::Matrix input = shared;
    if (const auto own = dropped(x, i))
      input = inputs.emplace_back(*own, context_.precision, SharedRows::Forms{}).matrix();
    narrow_[i] = products.result_of(adapter_term(own_rows(input, i), adapter->a, adapter->packed_a),
                                    adapter->scale);
  }
  products.compute();
}

Tensor FusedLinear::backward(const RowSource& x, std::span<const Tensor> out_grads,
                             bool wants_x_grad) const {
  const profile::Zone zone("linear, input gradient");
  const SharedRows::Forms wanted{forms().values || has_trained_weights(),
                                 wants_x_grad && forms().codes};
  std::vector<SharedRows> grads;
  for (const Tensor& grad : out_grads)
    grads.emplace_back(RowSource{matrix_of(grad)}, context_.precision, wanted);
  const Tensors narrow_grads = narrow_grads_of(grads);
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!is_trained(layers_[i].bias)) continue;
    kernels::cpu::add_column_sums(own_rows(rows_of(out_grads[output_of(i)]), i),
                                  floats_of(gradient_of(layers_[i].bias)));
  }
  // These two read each thread's own rows, which the weights' gradients would push out of its
  // cache.
  add_adapter_grads(x, grads, narrow_grads);
  Tensor x_grad = wants_x_grad ? input_grad(grads, narrow_grads) : Tensor();
  add_weight_grads(x, grads);
  return x_grad;
}

Tensors FusedLinear::narrow_grads_of(SharedGrads grads) const {
  Tensors narrow_grads(layers_.size());
  if (!has_adapters()) return narrow_grads;
  const profile::Zone zone("adapters, input gradient");
  Products products(context_);
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (const auto& adapter = layers_[i].adapter)
      narrow_grads[i] =
          products.result_of({grad_of(grads, i), matrix_of(adapter->b)}, adapter->scale);
  }
  products.compute();
  return narrow_grads;
}

// Without that of an adapter with dropout, which must be masked.
std::vector<Term> FusedLinear::input_terms(SharedGrads grads, const Tensors& narrow_grads,
                                           size_t layer) const {
  std::vector<Term> terms;
  terms.push_back(weights_[layer].input_grad(grad_of(grads, layer),
                                             own_rows(grads[output_of(layer)].codes(), layer)));
  if (const auto& adapter = layers_[layer].adapter; adapter && !dropout_keys_[layer].defined())
    terms.push_back({matrix_of(narrow_grads[layer]), matrix_of(adapter->a)});
  return terms;
}

Tensor FusedLinear::input_grad(SharedGrads grads, const Tensors& narrow_grads) const {
  Tensor x_grad = new_floats({grads[0].matrix().rows, layers_[0].inputs()});
  std::vector<kernels::cpu::Product> products;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (i == 0 || !groups_.empty()) products.push_back({{}, own_rows(rows_of(x_grad), i)});
    std::ranges::move(input_terms(grads, narrow_grads, i),
                      std::back_inserter(products.back().terms));
  }
  kernels::cpu::matmul(products, context_.precision);
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!dropout_keys_[i].defined()) continue;
    const ops::Adapter& adapter = *layers_[i].adapter;
    const Tensor unmasked = new_floats(x_grad.sizes());
    kernels::cpu::matmul(Term{matrix_of(narrow_grads[i]), matrix_of(adapter.a)}, context_.precision,
                         rows_of(unmasked));
    kernels::cpu::dropout(rows_of(unmasked), keys_of(dropout_keys_[i]), adapter.dropout,
                          /*add=*/true, rows_of(x_grad));
  }
  return x_grad;
}

void FusedLinear::add_weight_grads(const RowSource& x, SharedGrads grads) const {
  if (!has_trained_weights()) return;
  const profile::Zone zone("linear, weight gradient");
  const SharedRows shared(x, context_.precision, {});
  Products products(context_);
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!is_trained(layers_[i].weight.values)) continue;
    const kernels::Rows sum = rows_of(gradient_of(layers_[i].weight.values));
    products.add({{weights_[i].weight_grad(own_rows(shared.matrix(), i), grad_of(grads, i))},
                  sum,
                  {1, sum}});
  }
  products.compute();
}

void FusedLinear::add_adapter_grads(const RowSource& x, SharedGrads grads,
                                    const Tensors& narrow_grads) const {
  if (!has_adapters()) return;
  const profile::Zone zone("adapters, weight gradient");
  std::vector<kernels::cpu::LowRankSums> all;
  kernels::cpu::LowRankSums on_all_of_x{x};
  for (size_t i = 0; i < layers_.size(); ++i) {
    const auto& adapter = layers_[i].adapter;
    if (adapter && is_trained(adapter->b)) {
      all.push_back(
          {{grad_of(grads, i)},
           0,
           {{rows_of(narrow_[i]), rows_of(gradient_of(adapter->b)), /*is_transposed=*/true}}});
    }
    if (!adapter || !is_trained(adapter->a)) continue;
    const kernels::cpu::LowRankSums::Sum of_a{rows_of(narrow_grads[i]),
                                              rows_of(gradient_of(adapter->a))};
    if (const auto own = dropped(x, i); own || !groups_.empty()) {
      all.push_back({own.value_or(x), groups_.empty() ? 0 : groups_[i].first, {of_a}});
    } else {
      on_all_of_x.sums.push_back(of_a);
    }
  }
  all.push_back(std::move(on_all_of_x));
  kernels::cpu::add_low_rank_sums(all, context_.precision);
}

}  // namespace hone::backends::cpu
