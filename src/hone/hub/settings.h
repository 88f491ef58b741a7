#pragma once

#include <string>

#include "hone/base/files.h"

namespace hone::hub {

// What huggingface_hub's environment variables say.
struct Settings {
  std::string endpoint;
  fs::path cache;
  std::string token;
  bool offline = false;
  // Seconds of silence after which a request is given up.
  int metadata_timeout = 0;
  int download_timeout = 0;

  static Settings from_environment();
};

}  // namespace hone::hub
