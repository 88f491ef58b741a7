#pragma once

#include "hone/config/node.h"

namespace hone::launch {

// The job keys that the user's targets.yaml holds under the name.
config::Node read_target(const config::Node& name);

// hone's folder under $`variable`, or else under `usual` in the home folder.
fs::path user_folder(const char* variable, const char* usual);

}  // namespace hone::launch
