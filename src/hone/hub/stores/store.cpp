#include "hone/hub/stores/store.h"

#include <algorithm>

#include "hone/base/module.h"
#include "hone/base/strings.h"
#include "hone/base/urls.h"
#include "hone/config/dotenv.h"

namespace hone::hub {
namespace {

std::unique_ptr<Bucket> open_s3(const std::string& bucket) {
  return std::unique_ptr<Bucket>(
      function_in_module<decltype(hone_open_s3)>("s3", "hone_open_s3")(bucket));
}

}  // namespace

bool is_store_address(std::string_view address) {
  return address.starts_with("gs://") || address.starts_with("s3://") ||
         address.starts_with("kaggle://");
}

Place<Store> open_store(const std::string& address) {
  if (address.starts_with("kaggle://")) return open_kaggle(address);
  auto [bucket, path] = open_bucket(address);
  return {std::move(bucket), path};
}

Place<Bucket> open_bucket(const std::string& address) {
  const std::string scheme = address.substr(0, address.find(':'));
  if (scheme != "gs" && scheme != "s3") {
    throw InputError("{}://...: a run cannot be kept there; use a folder, gs:// or s3://", scheme);
  }
  const size_t slash = std::min(address.find('/', 5), address.size());
  const std::string name = address.substr(5, slash - 5);
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || name[0] == '.' || !std::ranges::all_of(name, is_allowed)) {
    // What stands there may be a password.
    throw InputError("{0}://...: no bucket has such a name; write {0}://BUCKET/PATH", scheme);
  }
  std::string path = address.substr(std::min(slash + 1, address.size()));
  while (path.ends_with('/')) path.pop_back();
  return {scheme == "gs" ? open_gcs(name) : open_s3(name), path};
}

std::string join_names(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : folder + "/" + name;
}

Objects list_folder(Store& store, const std::string& folder) {
  const std::string prefix = join_names(folder, "");
  Objects inside;
  for (const auto& [name, object] : store.list(prefix)) {
    // Web consoles mark a folder with an empty object.
    if (name.starts_with(prefix) && !name.ends_with('/'))
      inside[name.substr(prefix.size())] = object;
  }
  return inside;
}

std::string checked_secret(std::string_view value, std::string_view origin) {
  value = trim(value);
  if (std::ranges::any_of(value, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw InputError("{}: the value holds a space or a special character; copy it again", origin);
  }
  return std::string(value);
}

std::optional<std::string> endpoint_from(const char* variable) {
  const std::optional<std::string> value = config::variable_or_dotenv(variable);
  if (!value) return std::nullopt;
  std::string endpoint(trim(*value));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!is_http_url(endpoint)) {
    throw InputError("{}: not a web address; start it with https:// or http://", variable);
  }
  return endpoint;
}

Credentials checked_for(const char* variable, Credentials credentials) {
  if (!credentials.are_private || !config::only_dotenv_sets(variable)) return credentials;
  throw InputError(
      "{0}: only .env names this server, so it does not get credentials from elsewhere; export "
      "{0}, or set the server's keys in .env alone",
      variable);
}

}  // namespace hone::hub
