#pragma once

#include <functional>
#include <span>

#include "hone/base/files.h"
#include "hone/data/document.h"
#include "hone/data/settings.h"

namespace hone::data {

// Tokenises the files on `threads` threads and passes each document to `take`: one call at a time,
// in the files' order. Of several faults, the first in that order is thrown.
void read_documents(std::span<const fs::path> files, const Settings& settings, int threads,
                    const std::function<void(Document)>& take);

}  // namespace hone::data
