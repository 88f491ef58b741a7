#pragma once

#include "hone/base/files.h"

namespace hone::hub {

// Writes the first member of a zip archive. False unless it is one, and has exactly `size` bytes.
bool unzip_first(std::string_view archive, int64_t size, const fs::path& destination);

// False if the file is damaged.
bool gunzip(const fs::path& packed, const fs::path& destination);

}  // namespace hone::hub
