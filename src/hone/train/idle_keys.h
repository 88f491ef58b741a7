#pragma once

#include "hone/config/config.h"

namespace hone::train {

// Why a key would have no effect, and the remedy. Training refuses such a config.
std::optional<std::string> find_idle_key(const config::Config& config);

}  // namespace hone::train
