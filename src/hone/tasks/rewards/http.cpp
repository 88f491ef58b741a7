#include "hone/tasks/endpoint.h"
#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

namespace {

class HttpReward final : public Reward {
 public:
  explicit HttpReward(const config::Reward& keys)
      : Reward("http", Endpoint::name_of(keys.name)),
        keys_(keys),
        endpoint_(keys.name, keys.token_variable) {}

  std::vector<Score> score(std::span<const Sample> samples, int64_t step) override {
    Json reply;
    try {
      reply = endpoint_.post(describe_samples(samples, keys_, step), keys_.timeout,
                             /*may_repeat=*/true);
    } catch (const Error& error) {
      throw RewardFailure("{}", error.what());
    }
    return read_scores(reply.contains("rewards") ? reply["rewards"] : reply, samples.size());
  }

 private:
  config::Reward keys_;
  Endpoint endpoint_;
};

}  // namespace

std::unique_ptr<Reward> make_http_reward(const config::Reward& keys) {
  return std::make_unique<HttpReward>(keys);
}

}  // namespace hone::tasks
