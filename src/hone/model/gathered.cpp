#include "hone/model/gathered.h"

#include "hone/model/sharding.h"

namespace hone::model {
namespace {

void copy_matrix(Tensor& tensor) {
  if (tensor.defined() && tensor.dim() == 2) tensor = tensor.detach().clone();
}

void copy_matrices(ops::Linear& layer) {
  if (auto codes = layer.weight.quantized) {
    codes->codes = codes->codes.clone();
    codes->scales = codes->scales.clone();
    layer.weight.set_quantized(*codes);
  } else {
    copy_matrix(layer.weight.values);
  }
  if (!layer.adapter) return;
  copy_matrix(layer.adapter->a);
  copy_matrix(layer.adapter->b);
}

}  // namespace

// The tables stay in their own buffer, which no layer overwrites.
Decoder gathered(Decoder decoder) {
  if (keeps_weights(decoder) || decoder.sharding->expert_exchange() != nullptr) return decoder;
  const at::NoGradGuard no_graph;
  const Sharding& sharding = *decoder.sharding;
  for (size_t index = 0; index < decoder.layers.size(); ++index) {
    sharding.before_layer(static_cast<int64_t>(index));
    for (const Module& module : decoder.modules(index)) {
      if (auto* const* linear = std::get_if<ops::Linear*>(&module.value)) copy_matrices(**linear);
      if (auto* const* tensor = std::get_if<Tensor*>(&module.value)) copy_matrix(**tensor);
    }
  }
  decoder.sharding = std::make_shared<Sharding>(sharding.mesh(), sharding.backend());
  return decoder;
}

}  // namespace hone::model
