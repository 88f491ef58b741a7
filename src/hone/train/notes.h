#pragma once

#include <string>
#include <vector>

#include "hone/train/resources.h"

namespace hone::train {

// What a user should know about keys that will not do what they seem to.
std::vector<std::string> notes_on(const config::Config& config, const model::Model& model,
                                  const Resources& resources);

}  // namespace hone::train
