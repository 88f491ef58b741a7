#pragma once

#include "hone/base/json.h"
#include "hone/hub/http.h"

namespace hone::tasks {

// A URL of the config that answers JSON with JSON.
class Endpoint {
 public:
  // `token_variable` names the variable with a bearer token.
  Endpoint(const std::string& url, const std::optional<std::string>& token_variable);

  // What messages call such a URL.
  static std::string name_of(const std::string& url) {
    return url.substr(0, url.find_first_of("?#"));
  }

  // Only a request that `may_repeat` is sent again after a failure that may pass.
  Json post(const Json& request, double seconds, bool may_repeat);

 private:
  std::string url_;
  hub::HttpClient client_;
};

}  // namespace hone::tasks
