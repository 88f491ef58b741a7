#pragma once

#include "hone/model/decoder.h"

// The linear layers whose results would not survive a product in 8 bits, by their names.
namespace hone::model {

// By the weights alone. The decoder is not sharded yet, and so in main memory.
config::Names find_wide_layers(Decoder decoder);

// Sets Weight::stays_wide on these, and clears it on all others.
void set_wide_layers(Decoder& decoder, const config::Names& names);
config::Names wide_layers(Decoder& decoder);

}  // namespace hone::model
