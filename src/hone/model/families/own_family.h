#pragma once

#include "hone/model/architecture.h"

namespace hone::model {

// The family in which every switch of the decoder is a key. transformers has no class for it.
inline constexpr const char* kOwnFamily = "hone";

Architecture read_own_family(JsonKeys& keys);

}  // namespace hone::model
