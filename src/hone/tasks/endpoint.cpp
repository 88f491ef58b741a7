#include "hone/tasks/endpoint.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "hone/base/urls.h"
#include "hone/config/dotenv.h"
#include "hone/hub/stores/store.h"

namespace hone::tasks {
namespace {

std::string token_for(const std::optional<std::string>& variable) {
  if (!variable) return "";
  const auto token = config::variable_or_dotenv(*variable);
  if (!token)
    throw InputError("token_variable: that variable is not set; set it to the endpoint's token");
  return hub::checked_secret(*token, "token_variable");
}

// With a variable's value for each ${NAME} in its query.
std::string url_to_call(std::string url) {
  if (url.find(kRedacted) != std::string::npos) {
    throw InputError(
        "{}: a run's folder does not keep the key of this URL; use the config that began the run, "
        "or write ${{NAME}} for {} and set that variable",
        url, kRedacted);
  }
  for (size_t at = url.find("${", url.find('?')); at != std::string::npos;
       at = url.find("${", at)) {
    const std::string name = url.substr(at + 2, url.find('}', at) - at - 2);
    const auto value = config::variable_or_dotenv(name);
    if (!value) throw InputError("{}: the endpoint's URL names this variable; set it", name);
    url.replace(at, name.size() + 3, hub::url_escape(*value));
  }
  return url;
}

}  // namespace

Endpoint::Endpoint(const std::string& url, const std::optional<std::string>& token_variable)
    : url_(url_to_call(url)), client_(url_, hub::Credentials::bearer(token_for(token_variable))) {}

Json Endpoint::post(const Json& request, double seconds, bool may_repeat) {
  constexpr size_t kLongestAnswer = size_t{64} << 20;
  const std::string body = dump_json(request);
  hub::Request call{.url = url_,
                    .timeout = static_cast<int>(std::ceil(seconds)),
                    .method = "POST",
                    .body = body,
                    .headers = {"Content-Type: application/json"}};
  hub::HttpClient::Answer answer;
  if (may_repeat) {
    answer = client_.ask(call, "the request");
  } else {
    call.on_body = [&](const hub::Response& /*response*/, std::string_view piece) {
      if (answer.text.append(piece).size() > kLongestAnswer)
        throw Error("its answer is longer than {} MiB", kLongestAnswer >> 20);
    };
    answer.response = client_.send(call);
  }
  if (!answer.response.ok())
    throw Error("answered with {}; check the endpoint", answer.response.problem());
  return parse_json(answer.text, "its answer");
}

}  // namespace hone::tasks
