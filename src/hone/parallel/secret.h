#pragma once

#include <string>

namespace hone::parallel {

inline constexpr const char* kSecretVariable = "HONE_RUN_SECRET";

// What a run's processes prove to each other that they know. Several hosts take it from the
// variable, or else from a file in the user's home, which is made if it is missing.
std::string find_secret(int hosts);

}  // namespace hone::parallel
