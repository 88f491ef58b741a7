#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/hlo.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

Layout without_fsdp(Layout layout) {
  for (Axes& axes : layout) axes &= kTp;
  return layout;
}

}  // namespace

Tensor multiply(at::ScalarType type, const Tensor& left, const Tensor& right,
                at::ScalarType result) {
  return tensor_of(
      hlo::matmul(hlo::convert(value_of(left), type), hlo::convert(value_of(right), type), result),
      at::kFloat);
}

Tensor gathered_weight(ops::Precision precision, const Tensor& weight) {
  const Layout stored = cell_of(weight).layout;
  if (stored.empty() || Runtime::get().mesh().size() == 1) return weight;
  const Value rounded = hlo::convert(value_of(weight), ops::scalar_type_of(precision));
  const Tensor whole =
      tensor_of(Runtime::get().constrain(rounded, without_fsdp(stored)), at::kFloat);
  return ops::with_backward({whole}, {weight}, {}, [stored](const Tensors& grads) -> Tensors {
    return {tensor_of(Runtime::get().constrain(value_of(grads[0]), stored))};
  })[0];
}

Tensor weight_for_each_lane(ops::Precision precision, const Tensor& weight, int64_t lanes) {
  Tensor whole = gathered_weight(precision, weight);
  if (lanes == 1 || !ops::is_trained(weight) || !c10::GradMode::is_enabled()) return whole;
  Layout layout = without_fsdp(cell_of(weight).layout);
  layout.resize(2);
  layout.insert(layout.begin(), kData);
  return laid_out(whole.expand({lanes, -1, -1}), layout);
}

Tensor product(ops::Precision precision, const Tensor& left, const Tensor& right,
               at::ScalarType result, bool in_int8) {
  const at::ScalarType type = ops::scalar_type_of(precision);
  const auto times = [=](const Tensor& a, const Tensor& b) {
    return in_int8 ? multiply_in_int8(type, a, b) : multiply(type, a, b, result);
  };
  const auto backward = [type, times, a = left.detach(), b = right.detach(),
                         wants_a = left.requires_grad(),
                         wants_b = right.requires_grad()](const Tensors& grads) -> Tensors {
    return {wants_a ? times(grads[0], b.mT()) : Tensor(),
            wants_b ? multiply(type, a.mT(), grads[0], at::kFloat) : Tensor()};
  };
  return ops::with_backward({times(left, right)}, {left, right}, {}, backward)[0];
}

// Whichever is smaller travels: the table, or the rows that all lanes look up.
Tensor Xla::embed(const Tensor& table, const Tensor& ids) const {
  const bool gathers = ids.numel() >= table.size(0);
  return by_lanes(
      Backend::embed(gathers ? gathered_weight(ops::Precision::kFloat32, table) : table, ids));
}

Tensors Xla::affine(const ops::Context& context, const Tensor& x,
                    std::span<const ops::Linear> layers, const Tensor& residual,
                    const ops::RematHints& /*hints*/) const {
  const at::ScalarType result = context.activation_type();
  const auto times = [&](const Tensor& input, const ops::Weight& weight, bool in_int8 = false) {
    const Tensor matrix = weight.quantized ? dequantize(*weight.quantized, at::kFloat)
                                           : gathered_weight(context.precision, weight.values);
    const bool is_in_by_out = weight.transposed && !weight.quantized;
    const Tensor rows = matrix.dim() == 2 ? input : input.unflatten(0, {matrix.size(0), -1});
    return by_lanes(
        product(context.precision, rows, is_in_by_out ? matrix : matrix.mT(), result, in_int8)
            .flatten(0, -2),
        kAny);
  };
  Tensors outputs;
  for (const ops::Linear& layer : layers) {
    Tensor out = times(x, layer.weight, layer.weight.multiplies_in_int8(context));
    if (layer.bias.defined()) out = out.add(layer.bias);
    if (const auto& adapter = layer.adapter) {
      const Tensor narrow = times(ops::adapter_input(context, x, *adapter), {adapter->a});
      out = out.add(times(narrow.mul(adapter->scale), {adapter->b}));
    }
    outputs.push_back(residual.defined() ? out.add(residual) : out);
  }
  return outputs;
}

}  // namespace hone::backends::xla
