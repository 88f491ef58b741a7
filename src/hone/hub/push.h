#pragma once

#include <string>
#include <vector>

#include "hone/base/files.h"

namespace hone::hub {

// Uploads these files of a folder to a model's repository in one commit, and returns its address.
// A new repository is private unless `is_public`; one that exists must be as asked.
std::string push(const fs::path& folder, const std::vector<std::string>& files,
                 const std::string& repository, bool is_public);

}  // namespace hone::hub
