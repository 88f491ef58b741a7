#include "hone/model/deferred.h"

#include "hone/base/error.h"
#include "hone/model/sharding.h"

namespace hone::model {

void defer(Decoder& decoder, LazyTensors matrices) {
  for (const auto& [name, layer] : decoder.linears()) {
    if (layer == &decoder.head.projection || layer->weight.quantized) continue;
    const LazyTensor& matrix = matrices.at(name + ".weight");
    Tensor& values = layer->weight.values;
    values = values.new_empty(matrix.shape, at::device(at::kMeta).dtype(matrix.type));
  }
  decoder.deferred = std::make_shared<const LazyTensors>(std::move(matrices));
}

ops::Linear filled(const Decoder& decoder, const std::string& name, ops::Linear layer) {
  if (!decoder.deferred || !layer.weight.values.is_meta()) return layer;
  layer.weight = {decoder.deferred->at(name + ".weight").make(), layer.weight.transposed};
  const auto& quantize = decoder.quantization.requested;
  quantize && quantize->covers(name) ? quantize_layer(layer, *quantize) : measure_rows(layer);
  return layer;
}

void materialize(Decoder& decoder) {
  if (!is_deferred(decoder)) return;
  for (const auto& [name, layer] : decoder.linears()) {
    ops::Linear own = filled(decoder, name, *layer);
    *layer = std::move(own);
  }
  decoder.deferred.reset();
}

LazyTensor whole_tensor(const Decoder& decoder, const Parameter& parameter) {
  if (decoder.sharding) return decoder.sharding->whole(parameter);
  LazyTensor lazy = LazyTensor::of(parameter.value);
  if (!decoder.deferred || !parameter.value.is_meta()) return lazy;
  require(parameter.role == Role::kLinear, "{} is made only with its layer", parameter.name);
  lazy.make = [make = decoder.deferred->at(parameter.name).make, type = lazy.type] {
    return make().to(type);
  };
  return lazy;
}

}  // namespace hone::model
