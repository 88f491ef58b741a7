#include "hone/model/quantization.h"

#include "hone/base/error.h"
#include "hone/model/adaptation.h"

namespace hone::model {

void quantize_layers(Decoder& decoder, const config::Quantize& quantize) {
  decoder.quantization.requested = quantize;
  for (const auto& [name, layer] : decoder.linears()) {
    if (layer == &decoder.head.projection || !quantize.covers(name)) continue;
    if (!layer->weight.quantized) {
      quantize_layer(*layer, quantize);
      continue;
    }
    // Without storage, the size of the stored blocks is only a guess.
    const int64_t block = layer->weight.quantized->block_size;
    if (!quantize.is_nf4() || (block != quantize.block_size && !layer->weight.values.is_meta())) {
      throw InputError("quantize: {} is stored in nf4 already, in blocks of {}; remove the key",
                       name, block);
    }
  }
}

void set_stored_codes(Decoder& decoder, const NamedLinear& linear, ops::QuantizedWeight codes) {
  linear.layer->weight.set_quantized(std::move(codes));
  decoder.quantization.stored.insert(linear.name + ".weight");
}

bool is_quantized(const Decoder& decoder, const Parameter& parameter) {
  const auto& [requested, stored] = decoder.quantization;
  if (stored.contains(parameter.name)) return true;
  return requested && parameter.role == Role::kLinear &&
         requested->covers(parameter.name.substr(0, parameter.name.rfind('.')));
}

Tensors base_storage(const Decoder& decoder) {
  Decoder base = without_adapters(decoder);
  Tensors storage;
  for (const Parameter& parameter : base.parameters()) {
    if (!is_quantized(base, parameter)) storage.push_back(parameter.value);
  }
  for (const auto& [name, layer] : base.linears()) {
    if (const auto& quantized = layer->weight.quantized)
      storage.insert(storage.end(), {quantized->codes, quantized->scales});
  }
  return storage;
}

}  // namespace hone::model
