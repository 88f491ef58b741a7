#pragma once

#include <cstdint>
#include <functional>

#include "hone/config/schedule.h"

namespace hone::train {

// The factor on the peak learning rate, from the number of steps already taken.
using Schedule = std::function<double(int64_t steps_done)>;

Schedule make_schedule(const config::Schedule& config, int64_t total_steps);

}  // namespace hone::train
