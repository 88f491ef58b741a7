#pragma once

#include "hone/launch/records.h"

namespace hone::launch {

// Prints a record's logs: the hosts' to standard output, each line led by its host if there are
// several, and the launcher's notes to standard error.
void print_log_files(Launcher& launcher, const Record& record, LogOptions options);

}  // namespace hone::launch
