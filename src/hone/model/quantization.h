#pragma once

#include "hone/model/decoder.h"

// A decoder's frozen matrices in 4 or 8 bits.
namespace hone::model {

// The linear layers that `quantize` covers and that are plain so far. Never the head.
void quantize_layers(Decoder& decoder, const config::Quantize& quantize);
// For a layer whose file has it quantised.
void set_stored_codes(Decoder& decoder, const NamedLinear& linear, ops::QuantizedWeight codes);
bool is_quantized(const Decoder& decoder, const Parameter& parameter);

// What holds the values that no adapter changes: for a quantised weight, its codes and scales.
Tensors base_storage(const Decoder& decoder);

}  // namespace hone::model
