#include "hone/model/merge.h"

#include <set>

#include "hone/base/error.h"
#include "hone/model/deferred.h"
#include "hone/model/quantization.h"
#include "hone/model/weights.h"

namespace hone::model {
namespace {

// peft's lora_bias can give a bias to a layer that has none.
void refuse_extra_biases(const Merged& plain) {
  std::set<std::string> described;
  for (const Parameter& parameter : shapes_only(plain.architecture).parameters())
    described.insert(parameter.name);
  for (const auto& [name, weight] : plain.weights) {
    if (described.contains(name)) continue;
    throw InputError(
        "the adapter's lora_bias cannot be merged, since a {} model has no {}; generate from the "
        "adapter as it is",
        plain.architecture.model_type, name);
  }
}

}  // namespace

Merged merged(Decoder decoder) {
  if (decoder.head.projection.adapter || decoder.tokens.adapter) decoder.untie_head();
  Merged plain{decoder.architecture(), {}, decoder.image_encoder};
  plain.architecture.spared_by_nf4.reset();
  if (plain.image_encoder.empty()) plain.architecture.whole_config = nullptr;
  const auto source = std::make_shared<const Decoder>(decoder);
  for (const Parameter& parameter : decoder.parameters()) {
    if (!is_adaptation(parameter.role))
      plain.weights[parameter.name] = whole_tensor(decoder, parameter);
  }
  // A tied head has no entry of its own.
  const auto merge = [&](const std::string& name, std::function<Tensor()> make) {
    const auto entry = plain.weights.find(name + ".weight");
    if (entry != plain.weights.end())
      entry->second = {entry->second.shape, at::kFloat, std::move(make)};
  };
  for (const auto& [name, table] : decoder.tables()) {
    if (!table->adapter && !table->rows) continue;
    merge(name, [own = *table] {
      Tensor matrix = ops::merged_weight(own);
      evict(own.weight);
      return matrix;
    });
  }
  for (const auto& [name, layer] : decoder.adaptable_linears()) {
    const auto rows = layer == &decoder.head.projection ? decoder.head.rows : std::nullopt;
    if (!layer->adapter && !layer->weight.quantized && !rows) continue;
    merge(name, [source, module = name, own = *layer, rows] {
      const ops::Linear whole = filled(*source, module, own);
      Tensor matrix = ops::merged_weight(ops::Head{whole, rows});
      evict(whole.weight.values);
      return matrix;
    });
  }
  refuse_extra_biases(plain);
  return plain;
}

void merge_adapters(Model& model, const std::optional<config::Quantize>& quantize) {
  Merged plain = merged(model.decoder);
  if (!model.decoder.has_storage()) {
    model.decoder = shapes_only(std::move(plain.architecture));
    if (quantize) quantize_layers(model.decoder, *quantize);
  } else if (is_deferred(model.decoder)) {
    model.decoder = deferred_decoder(
        std::move(plain.architecture),
        [&](const WeightRequest& request) { return plain.weights.at(request.name); });
    if (quantize) quantize_layers(model.decoder, *quantize);
  } else {
    const auto make = [&](const WeightRequest& request) {
      return plain.weights.at(request.name).make();
    };
    model.decoder = Decoder(std::move(plain.architecture), make, quantize);
  }
  model.decoder.image_encoder = std::move(plain.image_encoder);
  model.lora.reset();
  model.stored_adapter.reset();
  model.base = {};
}

}  // namespace hone::model
