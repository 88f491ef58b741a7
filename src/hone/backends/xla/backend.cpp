#include "hone/backends/xla/backend.h"

#include <ATen/ops/arange.h>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/loops.h"
#include "hone/ops/autograd.h"

namespace hone::backends::xla {

Tensor by_lanes(const Tensor& x, Axes others) {
  const DeviceMesh& mesh = Runtime::get().mesh();
  if (mesh.size() == 1 || x.size(0) % mesh.size(kData) != 0) return x;
  Layout layout(x.dim(), others);
  layout[0] = kData;
  const auto laid_out = [layout](const Tensor& rows) {
    return tensor_of(Runtime::get().constrain(value_of(rows), layout), rows.scalar_type());
  };
  return ops::with_backward({laid_out(x)}, {x}, {}, [=](const Tensors& grads) -> Tensors {
    return {laid_out(grads[0])};
  })[0];
}

Tensor to_blocks(const Tensor& x, int64_t lanes, int64_t blocks) {
  return x.unflatten(0, {lanes, blocks, -1}).transpose(0, 1).flatten(1, 2);
}

Tensor from_blocks(const Tensor& x, int64_t lanes) {
  return x.unflatten(1, {lanes, -1}).transpose(0, 1).flatten(0, 2);
}

std::string Xla::name() const {
  const auto [dp, fsdp, tp] = runtime_.mesh().sizes;
  const std::string kind = runtime_.client().device_kind();
  if (runtime_.mesh().size() == 1) return fmt::format("XLA on one {} device", kind);
  return fmt::format("XLA on {} {} devices as {{dp: {}, fsdp: {}, tp: {}}}", runtime_.mesh().size(),
                     kind, dp, fsdp, tp);
}

// fsdp takes the longest dimension that tp leaves. One that an axis does not divide stays whole.
Tensor Xla::upload_matrix(const Tensor& values, int64_t tp_dim) const {
  const DeviceMesh& mesh = runtime_.mesh();
  Layout layout(values.dim());
  if (tp_dim >= 0 && values.size(tp_dim) % mesh.size(kTp) == 0 && mesh.size(kTp) > 1)
    layout[tp_dim] = kTp;
  std::optional<int64_t> longest;
  for (int64_t dim = 0; dim < values.dim(); ++dim) {
    if (layout[dim] != 0 || values.size(dim) % mesh.size(kFsdp) != 0) continue;
    if (!longest || values.size(dim) > values.size(*longest)) longest = dim;
  }
  if (longest) layout[*longest] = kFsdp;
  return tensor_of(runtime_.upload(values, layout), values.scalar_type(), layout);
}

std::vector<std::vector<double>> Xla::read(const Tensors& tensors) const {
  runtime_.flush();
  Tensors on_host;
  for (const Tensor& tensor : tensors) on_host.push_back(runtime_.download(tensor));
  return Backend::read(on_host);
}

Tensor Xla::run_layers(const ops::LayerStack& layers, const Tensor& x) const {
  // As the result of a loop, the whole cache would be copied for each token.
  if (layers.writes_cache) return Backend::run_layers(layers, x);
  Tensors parameters;
  for (int64_t layer = 0; layer < layers.count; ++layer) {
    for (const Tensor& parameter : layers.parameters(layer)) {
      if (ops::is_trained(parameter)) parameters.push_back(parameter);
    }
  }
  Tensors inputs(c10::GradMode::is_enabled() ? layers.count : 0);
  const Tensor output =
      fold(layers.count, /*reverse=*/false, x, [&](int64_t layer, const Tensor& carried) {
        const at::NoGradGuard no_graph;
        const Tensor input = by_lanes(carried);
        if (!inputs.empty()) inputs[layer] = input;
        return by_lanes(layers.forward(layer, input, /*again=*/false));
      });
  const auto backward = [layers, parameters, inputs](const Tensors& grads) -> Tensors {
    for (const Tensor& parameter : parameters)
      ops::gradient_of(parameter);  // The loop adds to them.
    return {fold(layers.count, /*reverse=*/true, grads[0], [&](int64_t layer, const Tensor& grad) {
      const at::AutoGradMode with_graph(true);
      const Tensor input = inputs[layer].detach().requires_grad_();
      by_lanes(layers.forward(layer, by_lanes(input), /*again=*/true)).backward(grad);
      return input.grad();
    })};
  };
  return ops::with_backward({output}, {x}, parameters, backward)[0];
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
