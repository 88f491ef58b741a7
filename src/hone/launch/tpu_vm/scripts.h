#pragma once

#include "hone/launch/spec.h"

namespace hone::launch {

// The folder that is copied into every worker's home.
inline constexpr const char* kWorkerFolder = "hone-job";
// A file in it that holds the run's secret.
inline constexpr const char* kSecretFile = "secret";

// Its files: the user's, setup.sh if there is anything to set up, run.sh, and worker.sh, which
// takes `start STAGE SCRIPT` or `stop STAGE SECONDS`. It prints a stage's output as
// WORKER:LINE_NUMBER:TEXT, taking the worker's number from the host's name.
config::Named<std::string> worker_files(const JobSpec& job);

}  // namespace hone::launch
