#pragma once

#include "hone/hub/cache.h"

namespace hone::hub {

// The data files of one split, as the `datasets` library finds them: by the `configs` of the data
// set's card (its README.md), or else by words in their names. An empty `subset` is the default one
// and an empty `split` is `train`. One that does not exist is an InputError that lists those that
// do.
FileNames files_of_split(const std::string& label, const FileNames& files, std::string_view card,
                         const std::string& subset, const std::string& split);

}  // namespace hone::hub
