#pragma once

#include <functional>

#include "hone/base/json.h"

namespace hone::report {

// Passes on each line of a run's log: a JSON object with a `step` that never falls. A fault, also
// an InputError of `take`, is reported with its file and line. The run may be writing the last
// line, so one that is cut short is left out with a message.
void read_step_log(const fs::path& file, const std::function<void(int64_t, const Json&)>& take);

}  // namespace hone::report
