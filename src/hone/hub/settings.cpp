#include "hone/hub/settings.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <initializer_list>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/base/urls.h"
#include "hone/config/dotenv.h"
#include "hone/config/text_file.h"

namespace hone::hub {
namespace {

constexpr const char* kPublicHub = "https://huggingface.co";

std::optional<std::string> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = config::variable_or_dotenv(name)) return value;
  }
  return std::nullopt;
}

fs::path path_from(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = config::expand_home(first_set(names).value_or(fallback.string()));
  return config::expand_variables(path, PATH_MAX).value_or(path);
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lowercase(first_set(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

int seconds_from(const char* name, int fallback) {
  constexpr double kAnHour = 3600;
  const double seconds = std::strtod(environment(name).value_or("").c_str(), nullptr);
  return seconds >= 1 ? static_cast<int>(std::min(seconds, kAnHour)) : fallback;
}

std::string read_token(const fs::path& file) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  const auto variable = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::error_code ignored;
  if (!variable && !fs::is_regular_file(file, ignored)) return "";
  std::string token(trim(variable ? *variable : config::read_text_file(file)));
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw InputError("{}: the token holds a space or a special character; copy it again",
                     variable ? "HF_TOKEN" : file.string());
  }
  return token;
}

std::string read_endpoint() {
  std::string endpoint(trim(first_set({"HF_ENDPOINT"}).value_or(kPublicHub)));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!is_http_url(endpoint)) {
    throw InputError("HF_ENDPOINT: not a web address; start it with https://");
  }
  return endpoint;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home =
      path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  Settings settings{
      .endpoint = read_endpoint(),
      .cache = fs::absolute(path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
      .token = read_token(path_from({"HF_TOKEN_PATH"}, home / "token")),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .metadata_timeout = seconds_from("HF_HUB_ETAG_TIMEOUT", 10),
      .download_timeout = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30),
  };
  const char* variable = environment("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
  settings.is_token_private = !settings.token.empty() &&
                              (!environment(variable) || config::is_set_outside_dotenv(variable));
  if (settings.is_token_private && config::only_dotenv_sets("HF_ENDPOINT") &&
      settings.endpoint != kPublicHub) {
    settings.token.clear();
    settings.is_token_private = false;
    settings.is_token_withheld = true;
  }
  return settings;
}

}  // namespace hone::hub
