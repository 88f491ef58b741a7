#pragma once

#include "hone/base/files.h"

namespace hone::config {

// Sets the variables of a .env file that the environment lacks. A missing file sets none.
void load_dotenv(const fs::path& path);

}  // namespace hone::config
