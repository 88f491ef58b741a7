#pragma once

#include <memory>

#include "hone/train/callback.h"

namespace hone::train {

// The callback that keeps the masks of the config's `sparsity:`, or null if there is none.
std::unique_ptr<Callback> make_sparsity(const config::Config& config);

}  // namespace hone::train
