#include <ATen/ops/_grouped_mm.h>

#include <algorithm>

#include "hone/backends/cuda/copies.h"
#include "hone/backends/cuda/merged_weights.h"
#include "hone/ops/autograd.h"
#include "hone/ops/grouped.h"

namespace hone::backends::cuda {
namespace {

// The matrices as [count, rows, columns], if they lie at even steps in one storage.
Tensor as_stack(const Tensors& matrices) {
  const Tensor& first = matrices[0];
  const int64_t step =
      matrices.size() > 1 ? matrices[1].storage_offset() - first.storage_offset() : first.numel();
  for (int64_t i = 0; const Tensor& matrix : matrices) {
    if (!matrix.is_alias_of(first) || !matrix.is_contiguous() || step <= 0 ||
        matrix.storage_offset() != first.storage_offset() + i++ * step)
      return {};
  }
  return reaching(first, {std::ssize(matrices), first.size(0), first.size(1)},
                  {step, first.size(1), 1});
}

// One weight of each expert, on rows that are sorted by expert.
class Grouped {
 public:
  Grouped(const Cuda& backend, std::vector<ops::Weight> weights, Tensor counts)
      : backend_(&backend), weights_(std::move(weights)), counts_(std::move(counts)) {}

  Tensor times(const Tensor& x) const {
    const Tensor input = x.detach().to(at::kBFloat16).contiguous();
    const Tensor ends = counts_.cumsum(0, at::kInt);
    Tensors parameters;
    for (const ops::Weight& weight : weights_) parameters.push_back(weight.values);
    const Tensor kept = std::ranges::any_of(parameters, ops::is_trained) ? input : Tensor();
    const auto backward = [own = *this, ends, kept,
                           wants = x.requires_grad()](const Tensors& grads) -> Tensors {
      if (kept.defined()) own.add_gradients(at::_grouped_mm(grads[0].t(), kept, ends));
      return {wants ? at::_grouped_mm(grads[0], own.stack(), ends) : Tensor()};
    };
    return ops::with_backward({at::_grouped_mm(input, stack().mT(), ends)}, {x}, parameters,
                              backward)[0];
  }

 private:
  // [experts, out, in] in bf16. Frozen weights of that type move there on first use.
  Tensor stack() const {
    const at::NoGradGuard no_graph;
    Tensors matrices;
    for (const ops::Weight& weight : weights_) matrices.push_back(RoundedWeight::of(weight));
    const bool is_quantized = weights_[0].quantized.has_value();
    if (const Tensor found = is_quantized ? Tensor() : as_stack(matrices); found.defined())
      return found.to(at::kBFloat16);
    const bool may_move = !is_quantized && std::ranges::all_of(matrices, [](const Tensor& matrix) {
      return is_alone(matrix) && !ops::is_trained(matrix) && matrix.scalar_type() == at::kBFloat16;
    });
    Tensor all = counts_.new_empty(
        {std::ssize(weights_), weights_[0].outputs(), weights_[0].inputs()}, at::kBFloat16);
    Copies copies(*backend_);
    for (int64_t i = 0; i < std::ssize(weights_); ++i) {
      const auto& quantized = weights_[i].quantized;
      quantized ? backend_->dequantize(*quantized, all[i]) : copies.add(all[i], matrices[i]);
    }
    copies.launch();
    for (int64_t i = 0; may_move && i < std::ssize(matrices); ++i) matrices[i].set_data(all[i]);
    return all;
  }

  // Nothing is promised of the product for an expert without rows.
  void add_gradients(const Tensor& terms) const {
    terms.masked_fill_(counts_.eq(0).view({-1, 1, 1}), 0);
    Copies copies(*backend_);
    for (int64_t i = 0; i < std::ssize(weights_); ++i) {
      if (!ops::is_trained(weights_[i].values)) continue;
      const Tensor sum = ops::gradient_of(weights_[i].values);
      copies.add(sum, terms[i], 1, sum);
    }
    copies.launch();
  }

  const Cuda* backend_;
  std::vector<ops::Weight> weights_;
  Tensor counts_;
};

// libtorch's product needs bf16, and rows of a multiple of 16 bytes.
bool can_group(const ops::Context& context, std::span<const ops::Linear> layers) {
  constexpr size_t kMostGroups = 1023;
  const ops::Linear& first = layers[0];
  const int64_t rank = first.adapter ? first.adapter->a.size(0) : 0;
  return context.activation_type() == at::kBFloat16 && layers.size() <= kMostGroups &&
         (first.inputs() | first.outputs() | rank) % 8 == 0 && ops::can_be_stacked(context, layers);
}

}  // namespace

Tensor Cuda::grouped_affine(const ops::Context& context, const Tensor& x,
                            std::span<const ops::Linear> layers, const Tensor& counts,
                            const ops::RematHints& hints) const {
  if (!uses(Kernel::kGroupedProduct) || !can_group(context, layers))
    return Backend::grouped_affine(context, x, layers, counts, hints);
  const auto times = [&](const Tensor& input, const auto& weight_of) {
    std::vector<ops::Weight> weights;
    std::ranges::transform(layers, std::back_inserter(weights), weight_of);
    return Grouped(*this, std::move(weights), counts).times(input);
  };
  const Tensor input = x.to(at::kBFloat16);
  Tensor out = times(input, &ops::Linear::weight);
  const auto& adapter = layers[0].adapter;
  if (!adapter) return out;
  const Tensor narrow = times(input, [](const ops::Linear& it) {
    return ops::Weight{.values = it.adapter->a, .packed = it.adapter->packed_a};
  });
  return out.add(times(narrow.mul(adapter->scale), [](const ops::Linear& it) {
    return ops::Weight{.values = it.adapter->b, .packed = it.adapter->packed_b};
  }));
}

}  // namespace hone::backends::cuda
