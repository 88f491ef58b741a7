#pragma once

#include <span>

#include "hone/base/files.h"
#include "hone/data/settings.h"
#include "hone/data/store.h"

namespace hone::data {

// The rows of these files together, from the cache, which tokenises them first if it lacks them.
Stored cached_rows(std::span<const fs::path> files, const Settings& settings, int threads);

}  // namespace hone::data
