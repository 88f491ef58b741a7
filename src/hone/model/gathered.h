#pragma once

#include "hone/model/decoder.h"

namespace hone::model {

// For many passes without gradients: a copy that has gathered each layer once, where fsdp would do
// so in every pass. It lasts until the weights change. Under ep the other processes use its
// experts, so keep it until the mesh's scheduler has drained.
Decoder gathered(Decoder decoder);

}  // namespace hone::model
