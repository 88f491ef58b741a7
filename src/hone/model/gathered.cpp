#include "hone/model/gathered.h"

#include "hone/model/sharding.h"
#include "hone/ops/backend.h"

namespace hone::model {
namespace {

void replace_matrices(const Modules& modules, const std::function<Tensor(const Tensor&)>& copy) {
  const auto replace = [&](Tensor& tensor) {
    if (tensor.defined() && tensor.dim() == 2) tensor = copy(tensor);
  };
  for (const Module& module : modules) {
    if (auto* const* tensor = std::get_if<Tensor*>(&module.value)) replace(**tensor);
    if (!std::holds_alternative<ops::Linear*>(module.value)) continue;
    ops::Linear& layer = *std::get<ops::Linear*>(module.value);
    if (auto codes = layer.weight.quantized) {
      codes->codes = copy(codes->codes);
      codes->scales = copy(codes->scales);
      layer.weight.set_quantized(*codes);
    } else {
      replace(layer.weight.values);
    }
    if (!layer.adapter) continue;
    replace(layer.adapter->a);
    replace(layer.adapter->b);
  }
}

// The tables stay in their own buffer, which no layer overwrites.
void gather_among_processes(Decoder& decoder) {
  const Sharding& sharding = *decoder.sharding;
  for (size_t index = 0; index < decoder.layers.size(); ++index) {
    sharding.before_layer(static_cast<int64_t>(index));
    replace_matrices(decoder.modules(index), [](const Tensor& it) { return it.detach().clone(); });
  }
  const auto own = std::make_shared<Sharding>(sharding.mesh(), sharding.backend());
  own->share_passes(decoder);
  decoder.sharding = own;
}

void gather_among_devices(Decoder& decoder, const ops::Backend& backend) {
  const auto copy = std::bind_front(&ops::Backend::gathered, &backend);
  for (size_t index = 0; index < decoder.layers.size(); ++index)
    replace_matrices(decoder.modules(index), copy);
  replace_matrices({{.value = &decoder.head.projection}}, copy);
  backend.flush();
}

}  // namespace

Decoder gathered(Decoder decoder) {
  const at::NoGradGuard no_graph;
  if (!keeps_weights(decoder)) {
    gather_among_processes(decoder);
  } else if (decoder.sharding && decoder.sharding->backend().devices() > 1) {
    gather_among_devices(decoder, decoder.sharding->backend());
  }
  return decoder;
}

}  // namespace hone::model
