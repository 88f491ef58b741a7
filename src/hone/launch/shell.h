#pragma once

#include "hone/launch/process.h"

namespace hone::launch {

// One word that bash reads back as `text`.
std::string shell_word(std::string_view text);
std::string shell_line(const Arguments& words);
// An `export` line for each.
std::string shell_exports(const Variables& variables);
// A command that writes the file.
std::string shell_file(const fs::path& path, std::string_view content);

// Runs a user's command so that SIGTERM reaches all of its processes, which a shell alone does not
// pass on. Once they have ended it exits with 75, since a job that was stopped is not done.
Arguments stoppable(const std::string& command);

}  // namespace hone::launch
