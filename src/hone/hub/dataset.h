#pragma once

#include "hone/hub/hub.h"

namespace hone::hub {

// hf://[datasets/]OWNER/NAME[@REVISION][/PATH][?subset=S&split=S], into huggingface_hub's cache.
std::vector<fs::path> fetch_dataset(const std::string& address, const IsData& is_data);

}  // namespace hone::hub
