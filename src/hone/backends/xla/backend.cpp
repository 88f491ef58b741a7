#include "hone/backends/xla/backend.h"

#include <ATen/ops/arange.h>

#include <numeric>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/loops.h"
#include "hone/ops/autograd.h"

namespace hone::backends::xla {

Tensor laid_out(const Tensor& x, const Layout& layout) {
  const auto constrained = [layout](const Tensor& values) {
    return tensor_of(Runtime::get().constrain(value_of(values), layout), values.scalar_type());
  };
  return ops::with_backward({constrained(x)}, {x}, {}, [=](const Tensors& grads) -> Tensors {
    return {constrained(grads[0])};
  })[0];
}

Tensor by_lanes(const Tensor& x, Axes others) {
  const DeviceMesh& mesh = Runtime::get().mesh();
  if (mesh.size() == 1 || x.size(0) % mesh.size(kData) != 0) return x;
  Layout layout(x.dim(), others);
  layout[0] = kData;
  return laid_out(x, layout);
}

std::string Xla::name() const {
  const auto [dp, fsdp, ep, tp] = runtime_.mesh().sizes;
  const std::string kind = runtime_.client().topology().kind;
  if (runtime_.mesh().size() == 1) return fmt::format("XLA on one {} device", kind);
  return fmt::format("XLA on {} {} devices as {{dp: {}, fsdp: {}, {}tp: {}}}",
                     runtime_.mesh().size(), kind, dp, fsdp,
                     ep > 1 ? fmt::format("ep: {}, ", ep) : "", tp);
}

// Of the dimensions that tp leaves, fsdp takes the longest that it cuts into the most equal parts.
// ep takes the first that it can still divide.
Tensor Xla::upload_matrix(const Tensor& values, int64_t tp_dim) const {
  const DeviceMesh& mesh = runtime_.mesh();
  Layout layout(values.dim());
  if (tp_dim >= 0 && values.size(tp_dim) % mesh.size(kTp) == 0 && mesh.size(kTp) > 1)
    layout[tp_dim] = kTp;
  std::tuple<int, int64_t, int64_t> best;  // The parts, the length, and minus the dimension.
  for (int64_t dim = 0; dim < values.dim(); ++dim) {
    const auto parts = static_cast<int>(std::gcd(values.size(dim), mesh.size(kFsdp)));
    if (layout[dim] == 0) best = std::max(best, {parts, values.size(dim), -dim});
  }
  if (const auto [parts, length, dim] = best; parts > 0) layout[-dim] = part_of_fsdp(parts);
  for (int64_t dim = 0; dim < values.dim() && mesh.size(kEp) > 1; ++dim) {
    if ((layout[dim] & kTp) != 0 || values.size(dim) % mesh.size(layout[dim] | kEp) != 0) continue;
    layout[dim] |= kEp;
    break;
  }
  return tensor_of(runtime_.upload(values, layout), values.scalar_type(), layout);
}

Tensor Xla::gathered(const Tensor& matrix) const {
  Layout layout = cell_of(matrix).layout;
  if (layout.empty() || runtime_.mesh().size(kFsdp) == 1) return matrix;
  for (Axes& axes : layout) axes &= kTp | kEp;
  return tensor_of(runtime_.constrain(value_of(matrix), layout), matrix.scalar_type(), layout);
}

Tensor Xla::upload_by_lane(const Tensor& values) const {
  if (values.size(0) % lanes() != 0) return upload(values);
  Layout layout(values.dim());
  layout[0] = kData;
  return tensor_of(runtime_.upload(values, layout), values.scalar_type());
}

std::vector<std::vector<double>> Xla::read(const Tensors& tensors) const {
  runtime_.flush();
  Tensors on_host;
  for (const Tensor& tensor : tensors) on_host.push_back(runtime_.download(tensor));
  return Backend::read(on_host);
}

Tensor Xla::run_layers(const ops::LayerStack& layers, const Tensor& x) const {
  // A loop carries only x. As its result, a whole cache would be copied for each token.
  if (layers.has_side_effects) return Backend::run_layers(layers, x);
  Tensors parameters;
  for (int64_t layer = 0; layer < layers.count; ++layer) {
    for (const Tensor& parameter : layers.parameters(layer)) {
      if (ops::is_trained(parameter)) parameters.push_back(parameter);
    }
  }
  const at::ScalarType type = ops::Context{layers.precision}.activation_type();
  Tensors inputs(c10::GradMode::is_enabled() ? layers.count : 0);
  const Tensor output =
      fold(layers.count, /*reverse=*/false, x.detach().to(type),
           [&](int64_t layer, const Tensor& carried) {
             const at::NoGradGuard no_graph;
             const Tensor input = by_lanes(carried);
             if (!inputs.empty()) inputs[layer] = input;
             return by_lanes(layers.forward(layer, input.to(at::kFloat), /*again=*/false).to(type));
           });
  const auto backward = [layers, parameters, inputs, type](const Tensors& grads) -> Tensors {
    for (const Tensor& parameter : parameters)
      ops::gradient_of(parameter);  // The loop adds to them.
    const auto differentiate = [&](int64_t layer, const Tensor& grad) {
      const at::AutoGradMode with_graph(true);
      const Tensor input = inputs[layer].detach().requires_grad_();
      by_lanes(layers.forward(layer, by_lanes(input).to(at::kFloat), /*again=*/true).to(type))
          .backward(grad);
      return input.grad();
    };
    return {fold(layers.count, /*reverse=*/true, grads[0].to(type), differentiate).to(at::kFloat)};
  };
  return ops::with_backward({output.to(at::kFloat)}, {x}, parameters, backward)[0];
}

// Each lane gathers from its own rows, so that no device needs another's.
Tensor Xla::select_rows(const Tensor& x, const Tensor& rows, int64_t lanes) const {
  if (lanes <= 1) return Backend::select_rows(x, rows, lanes);
  const Tensor starts = at::arange(lanes, rows.options()).mul(x.size(0) / lanes).unsqueeze(1);
  const Value places = value_of(rows.view({lanes, -1}).sub(starts));
  const Value all = value_of(x.detach().unflatten(0, {lanes, -1}));
  const Tensor chosen = tensor_of(hlo::gather_rows(all, places, /*batched=*/true)).flatten(0, 1);
  // The closure holds tensors, which a flush keeps, and not bare values, which it may donate.
  const auto backward = [own = tensor_of(places), type = all.type(),
                         lanes](const Tensors& grads) -> Tensors {
    const Value terms = value_of(grads[0].unflatten(0, {lanes, -1}));
    return {tensor_of(hlo::scatter_rows(hlo::constant(0, type), value_of(own), terms, /*adds=*/true,
                                        /*batched=*/true))
                .flatten(0, 1)};
  };
  return by_lanes(ops::with_backward({chosen}, {x}, {}, backward)[0]);
}

}  // namespace hone::backends::xla
