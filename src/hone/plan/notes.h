#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/plan/resources.h"

namespace hone::plan {

// What a user should know before a run, though its result is right.
std::vector<std::string> notes_on(const model::Model& model, const Resources& resources);

// From make_plan()'s result, if the config leaves the precision open and int8 would gain enough.
std::optional<std::string> offer_of_int8(const config::Config& config, const Json& plan);

}  // namespace hone::plan
