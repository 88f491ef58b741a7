#include <algorithm>
#include <utility>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/fused_linear.h"
#include "hone/backends/cpu/norm.h"
#include "hone/base/error.h"

namespace hone::backends::cpu {
namespace {

using ops::Context;
using ops::Linear;
using ops::RematHints;

Tensors fused_affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                     std::vector<RowRange> groups, const Tensor& residual,
                     const RematHints& hints) {
  FusedLinear fused(context, layers, std::move(groups));
  Tensors outputs = fused.forward({matrix_of(x)}, residual, hints.output_unread);
  auto backward = [fused = std::move(fused), remake = hints.remake_input,
                   kept = hints.remake_input ? Tensor() : x, wants_x_grad = x.requires_grad(),
                   adds = ops::is_trained(residual)](const Tensors& grads) -> Tensors {
    const Tensor input = remake && fused.has_trained_matrices() ? remake() : kept;
    return {fused.backward({rows_of(input).matrix()}, grads, wants_x_grad),
            adds ? grads[0] : Tensor()};
  };
  return ops::with_backward(std::move(outputs), {x, residual}, ops::tensors_of(layers),
                            std::move(backward));
}

// An activation's inputs, for as long as the backward pass needs them.
class ActivationInputs {
 public:
  ActivationInputs(const ops::Activated& input, bool rounds) : kind_(input.kind) {
    const Tensors both = {input.x, input.up};
    for (size_t i = 0; i < 2 && both[i].defined(); ++i) {
      if (rounds) rounded_[i] = {both[i].size(0), both[i].size(1)};
      views_[i] = rounds ? rounded_[i].matrix() : rows_of(both[i]).matrix();
    }
    if (!rounds) tensors_ = both;
  }

  // The activation of `input` itself. Making its rows fills the copies.
  kernels::cpu::RowSource first_rows(const ops::Activated& input) const {
    const std::array wide = {rows_of(input.x).matrix(), rows_of(input.up).matrix()};
    kernels::cpu::RowSource source = kernels::cpu::activated_rows(kind_, wide[0], wide[1]);
    if (!tensors_.empty()) return source;
    source.make = [this, wide, activate = source.make](int64_t row, int64_t col, int64_t count,
                                                       float* out) {
      activate(row, col, count, out);
      for (size_t i = 0; i < 2 && wide[i].data != nullptr; ++i)
        rounded_[i].fill(row, wide[i].row_range(row, 1));
    };
    return source;
  }

  kernels::cpu::RowSource rows() const {
    return kernels::cpu::activated_rows(kind_, views_[0], views_[1]);
  }

  // Overwrites `grad` by x's gradient, and gives that of `up`.
  Tensor backward(const Tensor& grad) const {
    Tensor up_grad = views_[1].data != nullptr ? new_floats_like(grad) : Tensor();
    kernels::cpu::activate_backward(kind_, views_[0], views_[1], rows_of(grad), rows_of(grad),
                                    rows_of(up_grad));
    return up_grad;
  }

 private:
  ops::Activation kind_;
  Tensors tensors_;
  std::array<kernels::cpu::RoundedRows, 2> rounded_;
  std::array<kernels::Matrix, 2> views_;
};

}  // namespace

Tensors Cpu::affine(const Context& context, const Tensor& x, std::span<const Linear> layers,
                    const Tensor& residual, const RematHints& hints) const {
  return fused_affine(context, x, layers, {}, residual, hints);
}

Tensors Cpu::normed_linear(const Context& context, const Tensor& x, const ops::Norm& norm,
                           std::span<const Linear> layers, bool /*remakes*/) const {
  const ops::Norm whole = norm.with_whole_weight();
  const NormOfRows normed(x, whole);
  FusedLinear fused(context, layers);
  Tensors outputs =
      fused.forward(kernels::cpu::norm_of_rows(normed.problem(), normed.eps()), {}, false);
  // Otherwise the residual stream would seem to need a gradient.
  const bool skips = x.requires_grad();
  if (skips) outputs.push_back(x);
  Tensors parameters = ops::tensors_of(layers);
  parameters.insert(parameters.end(), {whole.weight, whole.bias});
  const bool wants_grad = skips || ops::is_trained(whole.weight) || ops::is_trained(whole.bias);
  auto backward = [fused = std::move(fused), normed, skips, wants_grad,
                   count = layers.size()](const Tensors& grads) -> Tensors {
    const Tensor grad = fused.backward(kernels::cpu::normed_rows(normed.problem()),
                                       std::span(grads).first(count), wants_grad);
    if (wants_grad) normed.backward(grad, grad, skips ? grads.back() : Tensor());
    return {skips ? grad : Tensor()};
  };
  outputs = ops::with_backward(std::move(outputs), {x}, parameters, std::move(backward));
  if (!skips) outputs.push_back(x);
  return outputs;
}

Tensor Cpu::activated_linear(const Context& context, const ops::Activated& input,
                             const Linear& layer, const Tensor& residual,
                             bool output_unread) const {
  const ActivationInputs kept(
      input, context.precision == ops::Precision::kBFloat16 && c10::GradMode::is_enabled());
  FusedLinear fused(context, {&layer, 1});
  Tensors outputs = fused.forward(kept.first_rows(input), residual, output_unread);
  auto backward = [fused = std::move(fused), kept, adds = ops::is_trained(residual),
                   wants_grad = ops::is_trained(input.x) ||
                                ops::is_trained(input.up)](const Tensors& grads) -> Tensors {
    const Tensor grad = fused.backward(kept.rows(), grads, wants_grad);
    return {grad, wants_grad ? kept.backward(grad) : Tensor(), adds ? grads[0] : Tensor()};
  };
  return ops::with_backward(std::move(outputs), {input.x, input.up, residual},
                            ops::tensors_of({&layer, 1}), std::move(backward))[0];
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
