#pragma once

#include "hone/dialects/section.h"

namespace hone::dialects {

// The sections `data` and `tokenizer`, for a config that has its `task`.
void add_axolotl_data(Json& config, const Section& keys);

}  // namespace hone::dialects
