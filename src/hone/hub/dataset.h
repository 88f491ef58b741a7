#pragma once

#include "hone/hub/hub.h"

namespace hone::hub {

// hf://[datasets/]OWNER/NAME[@REVISION][/PATH][?subset=S&split=S], for huggingface_hub's cache.
// Where it names no files and no split, `held_out` chooses as in a SplitRequest.
std::vector<DataFile> list_dataset(const std::string& address, const IsData& is_data,
                                   bool held_out);

}  // namespace hone::hub
