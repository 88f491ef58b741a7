#pragma once

#include <string>

#include "hone/cli/init/draft.h"

namespace hone::cli {

// Chooses every key that the draft lacks for training on its data with this machine's memory, and
// returns a sentence on the run's size. It reads all of the data and none of the weights.
std::string complete_draft(Draft& draft);

}  // namespace hone::cli
