#pragma once

#include "hone/model/decoder.h"

namespace hone::model {

// For many passes without gradients: a copy that has gathered each layer once, where fsdp would do
// so in every pass. It lasts until the weights change. Under ep it is the decoder as it is, since
// the experts' exchange reads the buffers that fsdp fills.
Decoder gathered(Decoder decoder);

}  // namespace hone::model
