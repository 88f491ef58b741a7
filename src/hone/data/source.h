#pragma once

#include <string>

#include "hone/data/dataset.h"
#include "hone/data/settings.h"

namespace hone::data {

// The rows of a file, a folder or a glob. Tells the user which columns it reads, and what it cuts
// and drops. A source with nothing to score is an InputError.
Dataset load_source(const std::string& source, const Settings& settings, int threads);

}  // namespace hone::data
