#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/plan/resources.h"

namespace hone::plan {

// What a user should know before a run, though its result is right.
std::vector<std::string> notes_on(const model::Model& model, const Resources& resources);

}  // namespace hone::plan
