#include "hone/model/merge.h"

#include "hone/model/weights.h"

namespace hone::model {

Merged merged(Decoder decoder) {
  if (decoder.head().adapter) decoder.untie_head();
  Merged plain{decoder.architecture()};
  const auto source = std::make_shared<const Decoder>(decoder);
  for (const Parameter& parameter : decoder.parameters()) {
    if (!is_adaptation(parameter.role)) plain.weights[parameter.name] = decoder.whole(parameter);
  }
  const auto merge = [&](const std::string& name, const ops::Linear& layer) {
    const auto entry = plain.weights.find(name + ".weight");
    if (entry == plain.weights.end() || !(layer.adapter || layer.quantized || layer.rows)) return;
    entry->second.type = at::kFloat;
    entry->second.make = [source, name, layer] {
      const ops::Linear whole = source->filled(name, layer);
      Tensor matrix = whole.merged();
      evict(whole.weight);
      return matrix;
    };
  };
  const ModuleNames& names = plain.architecture.names;
  merge(names.body + names.tokens, decoder.tokens());
  for (const auto& [name, layer] : decoder.linears()) merge(name, *layer);
  return plain;
}

void merge_adapters(Model& model, const std::optional<config::Quantize>& quantize) {
  Merged plain = merged(model.decoder);
  if (model.decoder.tokens().weight.is_meta()) {
    model.decoder = shapes_only(std::move(plain.architecture));
    if (quantize) model.decoder.quantize(*quantize);
  } else if (model.decoder.is_deferred()) {
    model.decoder = deferred_decoder(
        std::move(plain.architecture),
        [&](const WeightRequest& request) { return plain.weights.at(request.name); });
    if (quantize) model.decoder.quantize(*quantize);
  } else {
    const auto make = [&](const WeightRequest& request) {
      return plain.weights.at(request.name).make();
    };
    model.decoder = Decoder(std::move(plain.architecture), make, quantize);
  }
  model.lora.reset();
  model.base = {};
}

}  // namespace hone::model
