#pragma once

#include "hone/base/json.h"
#include "hone/config/config.h"

namespace hone::tasks {

// What `hone plan --json` prints. It reads no weights and no data.
Json make_plan(const config::Config& config);

}  // namespace hone::tasks
