#include "hone/config/job.h"

#include <algorithm>
#include <array>

#include "hone/base/strings.h"

namespace hone::config {

bool names_a_secret(std::string_view variable) {
  constexpr std::array kEndings = {"_token",   "_secret",     "_password",    "_passwd",
                                   "_api_key", "_access_key", "_private_key", "_secret_key",
                                   "_apikey",  "_kaggle_key"};
  const std::string name = "_" + lowercase(variable);
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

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
