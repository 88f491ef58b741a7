#pragma once

#include <optional>

#include "hone/base/json.h"
#include "hone/config/load.h"
#include "hone/launch/accelerators.h"

namespace hone::tasks {

// What `hone plan --json` prints, for this machine or for others. It reads no weights and no data.
Json make_plan(const config::Config& config, const std::optional<launch::Accelerators>& on = {});
// With what its dialect had to say. Runs after the first are under `later_runs`.
Json make_plan(const config::Loaded& loaded, const std::optional<launch::Accelerators>& on = {});

// What stands in for a foreign config's devices.
config::FindHardware hardware_for(const std::optional<launch::Accelerators>& on);

}  // namespace hone::tasks
