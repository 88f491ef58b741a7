#include "hone/hub/http.h"

#include <cmath>

#include "hone/base/strings.h"
#include "hone/hub/stores/store.h"
#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

namespace {

std::string token_for(const config::Reward& keys) {
  if (!keys.token_variable) return "";
  const auto token = environment(keys.token_variable->c_str());
  if (!token)
    throw InputError("token_variable: that variable is not set; set it to the endpoint's token");
  return hub::checked_secret(*token, "token_variable");
}

class HttpReward final : public Reward {
 public:
  explicit HttpReward(const config::Reward& keys)
      : Reward("http", keys.name.substr(0, keys.name.find('?'))),
        keys_(keys),
        client_(keys.name, token_for(keys)) {}

  std::vector<Score> score(std::span<const Sample> samples, int64_t step) override {
    const std::string body = dump_json(describe_samples(samples, keys_, step));
    Json reply;
    try {
      const auto [response, text] =
          client_.ask({.url = keys_.name,
                       .timeout = static_cast<int>(std::ceil(keys_.timeout)),
                       .method = "POST",
                       .body = body,
                       .headers = {"Content-Type: application/json"}},
                      "the request");
      if (!response.ok()) throw Error("answered with {}; check the endpoint", response.problem());
      reply = parse_json(text, "its answer");
    } catch (const Error& error) {
      throw RewardFailure("{}", error.what());
    }
    return read_scores(reply.contains("rewards") ? reply["rewards"] : reply, samples.size());
  }

 private:
  config::Reward keys_;
  hub::HttpClient client_;
};

}  // namespace

std::unique_ptr<Reward> make_http_reward(const config::Reward& keys) {
  return std::make_unique<HttpReward>(keys);
}

}  // namespace hone::tasks
