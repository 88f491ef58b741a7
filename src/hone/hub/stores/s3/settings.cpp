#include "hone/hub/stores/s3/settings.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/AWSConfigFileProfileConfigLoader.h>

#include <mutex>

#include "hone/base/strings.h"
#include "hone/config/dotenv.h"
#include "hone/config/text_file.h"
#include "hone/hub/route.h"

namespace hone::hub {
namespace {

constexpr const char* kKeysFile = "AWS_SHARED_CREDENTIALS_FILE";
constexpr const char* kConfigFile = "AWS_CONFIG_FILE";

// It is never shut down, since another library of the process may use it too.
void start_library() {
  Aws::SDKOptions options;
  // The usual one has a thread for each core, and waits for them when the process ends.
  options.ioOptions.clientBootstrap_create_fn = [] {
    Aws::Crt::Io::EventLoopGroup loop(1);
    Aws::Crt::Io::DefaultHostResolver resolver(loop, 8, 30);
    return std::make_shared<Aws::Crt::Io::ClientBootstrap>(loop, resolver);
  };
  Aws::InitAPI(options);
}

Aws::Config::Profile read_profile(const char* variable, const char* usual_path) {
  Aws::Config::AWSConfigFileProfileConfigLoader loader(
      config::expand_home(config::variable_or_dotenv(variable).value_or(usual_path)),
      /*useProfilePrefix=*/variable == std::string_view(kConfigFile));
  loader.Load();
  const auto found = loader.GetProfiles().find(Aws::Auth::GetConfigProfileName());
  return found != loader.GetProfiles().end() ? found->second : Aws::Config::Profile();
}

}  // namespace

AwsSettings AwsSettings::from_environment() {
  static std::once_flag is_started;
  std::call_once(is_started, start_library);
  const Aws::Config::Profile keys = read_profile(kKeysFile, "~/.aws/credentials");
  const Aws::Config::Profile profile = read_profile(kConfigFile, "~/.aws/config");
  AwsSettings settings;
  settings.region = environment("AWS_REGION")
                        .value_or(environment("AWS_DEFAULT_REGION").value_or(keys.GetRegion()));
  if (settings.region.empty()) settings.region = profile.GetRegion();
  if (settings.region.empty()) settings.region = "us-east-1";

  const bool from_variables = environment("AWS_ACCESS_KEY_ID").has_value();
  if (from_variables && !environment("AWS_SECRET_ACCESS_KEY"))
    throw InputError("AWS_SECRET_ACCESS_KEY: missing; set it beside AWS_ACCESS_KEY_ID");
  std::optional<Aws::Auth::AWSCredentials> fixed;
  if (from_variables) {
    const auto value = [&](const char* variable) {
      settings.are_private |= config::is_set_outside_dotenv(variable);
      return checked_secret(environment(variable).value_or(""), variable);
    };
    fixed.emplace(value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY"),
                  value("AWS_SESSION_TOKEN"));
  } else if (config::only_dotenv_sets(kKeysFile) || config::only_dotenv_sets(kConfigFile)) {
    // Such a file gives only keys: the library would run a program that it names.
    fixed = (keys.GetCredentials().IsEmpty() ? profile : keys).GetCredentials();
  } else {
    settings.credentials = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>(
        settings.for_client().ResolveCredentialProviderConfig());
    // Or else every request would search the whole chain again.
    if (settings.credentials->GetAWSCredentials().IsEmpty()) fixed.emplace();
  }
  if (fixed)
    settings.credentials = std::make_shared<Aws::Auth::SimpleAWSCredentialsProvider>(*fixed);
  settings.is_anonymous = fixed && fixed->IsEmpty();
  settings.are_private |= !from_variables && !settings.is_anonymous;

  const auto take_endpoint = [&](const char* variable, const std::string& endpoint) {
    if (settings.endpoint || endpoint.empty()) return;
    checked_for(variable, {.are_private = settings.are_private});
    settings.endpoint = endpoint;
  };
  for (const char* variable : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"})
    take_endpoint(variable, endpoint_from(variable).value_or(""));
  take_endpoint(kKeysFile, keys.GetValue("endpoint_url"));
  take_endpoint(kConfigFile, profile.GetValue("endpoint_url"));
  return settings;
}

Aws::S3::S3ClientConfiguration AwsSettings::for_client() const {
  if (url_escape(region) != region || region.find('.') != std::string::npos)
    throw InputError("AWS_REGION: {:.40?} is not a region; use one such as us-east-1", region);
  // The bucket tells its region, so the machine's metadata is asked for credentials alone.
  Aws::S3::S3ClientConfiguration client({.shouldDisableIMDS = true});
  client.disableIMDS = false;
  client.credentialProviderConfig.imdsConfig.disableImds = false;
  client.region = client.credentialProviderConfig.region = region;
  client.endpointOverride = endpoint.value_or("");
  client.useVirtualAddressing = !endpoint;
  client.connectTimeoutMs = client.requestTimeoutMs = kStoreTimeout * 1000L;
  client.disableExpectHeader = true;
  client.followRedirects = Aws::Client::FollowRedirectsPolicy::NEVER;
  // Retries paces them, as it does for every service.
  client.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  // Many other makers' servers lack the newer checksums. Content-MD5 covers what is sent.
  client.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  client.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;

  const Route route = route_to(endpoint.value_or("https://"), are_private);
  client.allowSystemProxy = true;
  if (route.proxy) {
    const size_t scheme = route.proxy->find("://");
    client.proxyScheme =
        route.proxy->starts_with("https:") ? Aws::Http::Scheme::HTTPS : Aws::Http::Scheme::HTTP;
    client.proxyHost = route.proxy->substr(scheme == std::string::npos ? 0 : scheme + 3);
  }
  client.caFile = client.proxyCaFile = route.certificate_file.value_or("");
  client.caPath = route.certificate_folder.value_or("");
  return client;
}

}  // namespace hone::hub
