#pragma once

#include "hone/launch/records.h"

namespace hone::launch {

// The script's files in the record's folder: a line for each failure and for each requeueing, and
// once the job is over its exit status, which Slurm itself soon forgets.
inline constexpr const char* kFailuresFile = "failures";
inline constexpr const char* kRequeuesFile = "requeues";
inline constexpr const char* kOutcomeFile = "outcome";

std::string sbatch_script(const JobSpec& job, const Record& record);

}  // namespace hone::launch
