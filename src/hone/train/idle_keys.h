#pragma once

#include "hone/config/config.h"
#include "hone/model/architecture.h"

namespace hone::train {

// Why a key would have no effect, and the remedy. Training refuses such a config.
std::optional<std::string> find_idle_key(const config::Config& config);
// The same for the keys that only the model tells of.
std::optional<std::string> find_idle_key(const config::Config& config,
                                         const model::Architecture& architecture);

}  // namespace hone::train
