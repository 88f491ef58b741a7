#pragma once

#include "hone/base/files.h"

namespace hone::data {

// A file in the cache with the rows that `FILE.py:FUNCTION(...)` or `module:FUNCTION(...)` returns.
// The function is called once in each process, since nothing else tells whether its rows changed.
fs::path rows_of_call(const std::string& call);

}  // namespace hone::data
