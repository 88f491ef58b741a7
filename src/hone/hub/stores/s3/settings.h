#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/s3/S3ClientConfiguration.h>

#include "hone/hub/stores/store.h"

namespace hone::hub {

// What AWS's library finds in the environment, under the rules for .env.
struct AwsSettings {
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials;
  bool is_anonymous = false;
  bool are_private = false;  // As in Credentials.
  std::optional<std::string> endpoint;
  std::string region;

  // It starts the library.
  static AwsSettings from_environment();

  Aws::S3::S3ClientConfiguration for_client() const;
};

}  // namespace hone::hub
