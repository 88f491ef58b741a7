#pragma once

#include <CLI/App.hpp>

#include "hone/cli/commands.h"

namespace hone::cli {

// The verbs of `hone job` and their flags, which include those of gcluster and xpk.
void declare_job(CLI::App& command, JobArguments& arguments);

}  // namespace hone::cli
