#pragma once

#include "hone/data/readers/reader.h"
#include "hone/data/settings.h"

namespace hone::data {

// A file's rows with the columns of data.derive. A template that gives no text adds none.
std::unique_ptr<RowReader> open_derived_rows(const fs::path& file, const Settings& settings);

}  // namespace hone::data
