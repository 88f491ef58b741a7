#pragma once

#include <span>
#include <string>

#include "hone/base/json.h"

namespace hone::report {

// All that the page shows of each run. A source is a run's folder, here or in a bucket, or a file
// of metrics. It only reads, so the run may be going on.
Json summarize_runs(std::span<const std::string> sources);

}  // namespace hone::report
