#pragma once

#include "hone/hub/http.h"

namespace hone::hub {

// Google's application default credentials: a token in the environment, a key file, gcloud's login,
// or the service account of the machine. An emulator gets only what a variable names.
Credentials google_credentials(bool for_emulator);

}  // namespace hone::hub
