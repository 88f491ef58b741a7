#pragma once

#include <string>
#include <vector>

#include "hone/base/extensions.h"
#include "hone/hub/hub.h"

namespace hone::data {

enum class Purpose { kTraining, kEvaluation };

// The files that a path, a folder, a glob or an address names, sorted. A folder or a data set gives
// one split, as in `datasets`: the one that ?split=NAME names, or else the one for the purpose.
// Finding none is an InputError.
std::vector<fs::path> find_files(const std::string& source, Purpose purpose = Purpose::kTraining);

// The same, without fetching any.
std::vector<hub::DataFile> list_files(const std::string& source,
                                      Purpose purpose = Purpose::kTraining);

// Plain text, which has no rows of its own.
bool is_text_file(const fs::path& file);

}  // namespace hone::data
