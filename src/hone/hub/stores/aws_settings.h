#pragma once

#include "hone/hub/http.h"

namespace hone::hub {

// What the AWS command line would use: its variables, and then the profile in its two files.
struct AwsSettings {
  std::optional<std::string> endpoint;  // Of a service other than Amazon's.
  Credentials::Aws keys;                // With an empty key_id, requests are not signed.

  static AwsSettings from_environment();
};

}  // namespace hone::hub
