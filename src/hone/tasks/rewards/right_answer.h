#pragma once

#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

// The cell of the column that is `named`, or else of one of the usual ones. Null if there is none.
const Json* find_right_answer(const Json& row, const std::optional<std::string>& named);

// What a sample is compared with: the `named` column, else the reply that the task learns, else the
// row's answer. An InputError, without a location, if there is none.
std::string right_answer(const Sample& sample, const std::optional<std::string>& named,
                         const config::Config& config);

}  // namespace hone::tasks
