#include "hone/hub/stores/google_credentials.h"

#include <jwt-cpp/traits/nlohmann-json/traits.h>

#include <ctime>
#include <fstream>

#include "hone/base/os/calls.h"
#include "hone/base/python_helper.h"
#include "hone/base/strings.h"
#include "hone/config/dotenv.h"
#include "hone/config/text_file.h"
#include "hone/hub/stores/fields.h"
#include "hone/hub/stores/store.h"

namespace hone::hub {

namespace {

constexpr const char* kTokenScript =
#include "hone/hub/stores/google_token.py.inc"
    ;

std::string assertion_of(const Fields& key, const std::string& token_url, const fs::path& origin) {
  using Traits = jwt::traits::nlohmann_json;
  try {
    return jwt::create<Traits>()
        .set_type("JWT")
        .set_key_id(key.text("private_key_id"))
        .set_issuer(key.text("client_email"))
        .set_payload_claim("scope", "https://www.googleapis.com/auth/devstorage.read_write")
        .set_audience(token_url)
        .set_issued_now()
        .set_expires_in(std::chrono::hours(1))
        .sign(jwt::algorithm::rs256("", key.text("private_key")));
  } catch (const std::system_error&) {
    throw InputError("{}: its private_key cannot sign; download the key again", origin.string());
  }
}

// The form that trades a key file for an access token.
std::string grant_of(const Fields& key, const std::string& token_url, const fs::path& origin) {
  if (key.text("type") == "authorized_user") {
    return fmt::format("grant_type=refresh_token&client_id={}&client_secret={}&refresh_token={}",
                       url_escape(key.text("client_id")), url_escape(key.text("client_secret")),
                       url_escape(key.text("refresh_token")));
  }
  return fmt::format("grant_type={}&assertion={}",
                     url_escape("urn:ietf:params:oauth:grant-type:jwt-bearer"),
                     assertion_of(key, token_url, origin));
}

Fields ask_for_token(const Request& request, const std::string& origin) {
  const auto [response, text] = HttpClient(request.url, Credentials{}).ask(request, origin);
  Fields reply(text);
  if (!reply.text("access_token").empty()) return reply;
  throw InputError("{}: Google gives no token for it ({} {:.60}); log in again or use another key",
                   origin, response.problem(), Fields(response.error_text).text("error"));
}

Fields token_from_library(const fs::path& path) {
  // Such an account's file can have any other file sent to any server.
  config::refuse_in_dotenv({"GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"});
  // The checkpoint that a signal asks for may need a new token.
  constexpr double kSeconds = 120;
  PythonHelper library(kTokenScript, "google-auth requests");
  Fields reply(dump_json(
      library.ask({{"path", path.string()}}, path.string(), kSeconds, /*ends_at_signal=*/false)));
  if (reply.text("access_token").empty())
    throw Unreachable("{}: Google gives no token now", path.string());
  return reply;
}

Fields token_for_key(const fs::path& path) {
  const Fields key(config::read_text_file(path));
  const std::string type = key.text("type");
  if (type.empty()) {
    throw InputError(
        "{}: not a service account's key or gcloud's login; use one of those, or set "
        "GOOGLE_OAUTH_ACCESS_TOKEN",
        path.string());
  }
  if (type != "service_account" && type != "authorized_user") return token_from_library(path);
  std::string url = key.text("token_uri");
  if (url.empty()) url = "https://oauth2.googleapis.com/token";
  const std::string grant = grant_of(key, url, path);
  return ask_for_token({.url = url, .timeout = kStoreTimeout, .method = "POST", .body = grant},
                       path.string());
}

Fields token_for_machine(const std::string& host) {
  return ask_for_token(
      {.url = fmt::format("http://{}/computeMetadata/v1/instance/service-accounts/default/token",
                          host),
       .timeout = kStoreTimeout,
       .headers = {"Metadata-Flavor: Google"}},
      "the machine's service account");
}

bool runs_at_google() { return os::product_name() == "Google"; }

// A run may last for days, and a token for an hour.
Credentials renewed_by(std::function<Fields()> fetch) {
  return {[fetch = std::move(fetch), header = std::string(), due = std::time_t{0},
           expiry = std::time_t{0}]() mutable {
    if (std::time(nullptr) < due) return header;
    try {
      const Fields reply = fetch();
      header = "Bearer " + checked_secret(reply.text("access_token"), "Google's access token");
      due = std::time(nullptr) + reply.number("expires_in") / 2;
      expiry = std::time(nullptr) + reply.number("expires_in");
    } catch (const Error&) {
      if (std::time(nullptr) >= expiry) throw;
      due = std::min(std::time(nullptr) + 60, expiry);
    }
    return header;
  }};
}

}  // namespace

Credentials google_credentials(bool for_emulator) {
  for (const char* variable : {"GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"}) {
    if (const auto token = environment(variable))
      return Credentials::bearer(checked_secret(*token, variable),
                                 config::is_set_outside_dotenv(variable));
  }
  const fs::path login =
      fs::path(config::expand_home(
          config::variable_or_dotenv("CLOUDSDK_CONFIG").value_or("~/.config/gcloud"))) /
      "application_default_credentials.json";
  std::optional<std::string> key = config::variable_or_dotenv("GOOGLE_APPLICATION_CREDENTIALS");
  std::error_code ignored;
  if (!key && !for_emulator && fs::is_regular_file(login, ignored)) key = login;
  if (key) return renewed_by([path = *key] { return token_for_key(path); });

  config::refuse_in_dotenv({"GCE_METADATA_HOST"});
  std::optional<std::string> host = environment("GCE_METADATA_HOST");
  if (!host && !for_emulator && runs_at_google()) host = "metadata.google.internal";
  if (host) return renewed_by([name = *host] { return token_for_machine(name); });
  return Credentials::none();
}

}  // namespace hone::hub
