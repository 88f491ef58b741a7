#include "hone/ops/backend.h"

#include <ATen/ops/cat.h>

#include "hone/ops/autograd.h"

namespace hone::ops {
namespace {

const Backend* host_backend = nullptr;

}  // namespace

const Backend& reference() {
  static const Backend plain(at::kCPU);
  return plain;
}

const Backend& host() { return host_backend != nullptr ? *host_backend : reference(); }

void set_host(const Backend& backend) { host_backend = &backend; }

Tensor Backend::upload_matrix(const Tensor& values, int64_t /*tp_dim*/) const {
  return values.new_empty(values.sizes(), device_).copy_(values);
}

Tensor Backend::run_layers(const LayerStack& layers, const Tensor& x) const {
  Tensor y = x;
  for (int64_t layer = 0; layer < layers.count; ++layer) {
    if (layers.before) layers.before(layer);
    if (layer < layers.recomputed) {
      // Only the second call, for the backward pass, records a graph.
      const auto run = [forward = layers.forward, layer](const Tensor& input) {
        return forward(layer, input, /*again=*/c10::GradMode::is_enabled());
      };
      y = recompute(run, y, layers.parameters(layer));
    } else {
      y = layers.forward(layer, y, /*again=*/false);
    }
    if (layers.after) y = layers.after(layer, y);
  }
  return y;
}

std::shared_ptr<const Segments> Backend::place(std::span<const data::Segment> segments,
                                               int64_t /*lanes*/) const {
  return std::make_shared<Segments>(segments);
}

std::vector<std::vector<double>> Backend::read(const Tensors& tensors) const {
  if (tensors.empty()) return {};
  Tensors flat;
  for (const Tensor& tensor : tensors) flat.push_back(tensor.detach().to(at::kDouble).flatten());
  const Tensor all = at::cat(flat).cpu();
  const auto* next = all.const_data_ptr<double>();
  std::vector<std::vector<double>> values;
  for (const Tensor& tensor : tensors) {
    values.emplace_back(next, next + tensor.numel());
    next += tensor.numel();
  }
  return values;
}

std::shared_ptr<const PackedWeight> Backend::pack(const Context& /*context*/,
                                                  const Weight& /*weight*/,
                                                  bool /*for_backward*/) const {
  return nullptr;
}

}  // namespace hone::ops
