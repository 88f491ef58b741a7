#include "hone/config/job.h"

#include "hone/config/credentials.h"

namespace hone::config {

// The config is copied into the run's folder, so this rule cannot wait for a launch.
void Job::check(const Written& written) const {
  for (const auto& [variable, value] : env) {
    if (!names_a_secret(variable) || value.empty()) continue;
    written.refuse("env." + variable,
                   "a credential would be written out in the clear; name it under job.secrets, or "
                   "for a local or Slurm job export it before you submit");
  }
}

}  // namespace hone::config
