#pragma once

#include <optional>

#include "hone/base/json.h"
#include "hone/config/accelerators.h"
#include "hone/config/loaded.h"
#include "hone/plan/resources.h"

namespace hone::plan {

// What only the trainer and the tasks know of a config.
struct Needs {
  Workload workload;
  std::optional<std::string> obstacle;  // Why training would refuse it.
};
using FindNeeds = std::function<Needs(const config::Config&, const model::Model& shapes)>;

// The model that the config trains, without storage.
model::Model shapes_of(config::Config config);

// What `hone plan --json` prints, for this machine or for others. It reads no weights and no data.
Json make_plan(const config::Config& config, const FindNeeds& find_needs,
               const std::optional<config::Accelerators>& on = {});
// With what its dialect had to say. Runs after the first are under `later_runs`.
Json make_plan(const config::Loaded& loaded, const FindNeeds& find_needs,
               const std::optional<config::Accelerators>& on = {});

// What stands in for a foreign config's devices.
config::FindHardware hardware_for(const std::optional<config::Accelerators>& on);

}  // namespace hone::plan
