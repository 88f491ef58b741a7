#pragma once

#include "hone/hub/cache.h"
#include "hone/hub/hub.h"

// Which names of a remote listing a path or a pattern means.
namespace hone::hub {

// As in the shell, with ** for any depth of folders.
bool matches_glob(std::string_view pattern, std::string_view name);

// The file of that name, or what the pattern matches, where a folder stands for its data files. The
// empty pattern is the top folder.
FileNames select_files(const FileNames& names, std::string pattern, const IsData& is_data);

// A listing is another's text: a name in it that would leave its folder is an InputError.
void check_name(const std::string& label, const std::string& name);

}  // namespace hone::hub
