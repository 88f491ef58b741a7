#pragma once

#include <span>

#include "hone/launch/spec.h"

namespace hone::launch {

// Writes FOLDER/overlays/NAME for each job, and FOLDER/base unless it is there. An overlay holds
// what its job changes in the base, so each builds to exactly what `submit` would send.
std::vector<fs::path> emit_kustomize(std::span<const JobSpec> jobs, const fs::path& folder);

}  // namespace hone::launch
