#include "hone/config/dotenv.h"

namespace hone::config {

void load_dotenv(const fs::path& /*path*/) {}

}  // namespace hone::config
