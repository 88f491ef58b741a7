#include "hone/tasks/rewards/reward.h"

#include <utility>

namespace hone::tasks {
namespace {

thread_local SuppliedRewards::Factory reward_supplier;

}  // namespace

Json Sample::asked() const {
  if (opening != nullptr) return *opening;
  if (!prompt->messages.is_null()) return prompt->messages;
  return Json::array({{{"role", "user"}, {"content", prompt->text}}});
}

Json Sample::answered() const {
  return messages != nullptr ? *messages
                             : Json::array({{{"role", "assistant"}, {"content", text}}});
}

SuppliedRewards::SuppliedRewards(Factory factory)
    : outer_(std::exchange(reward_supplier, std::move(factory))) {}

SuppliedRewards::~SuppliedRewards() { reward_supplier = std::move(outer_); }

std::vector<std::unique_ptr<Reward>> SuppliedRewards::find(const config::Reward& keys) {
  std::vector<std::unique_ptr<Reward>> found;
  if (auto reward = reward_supplier ? reward_supplier(keys) : nullptr)
    found.push_back(std::move(reward));
  return found;
}

Json describe_samples(std::span<const Sample> samples, const config::Reward& keys, int64_t step) {
  Json call = {{"step", step}};
  for (const Sample& sample : samples) {
    const data::Prompt& prompt = *sample.prompt;
    if (keys.as_messages.value_or(prompt.text.is_array() || sample.messages != nullptr)) {
      call["prompts"].push_back(sample.asked());
      call["completions"].push_back(sample.answered());
    } else {
      call["prompts"].push_back(prompt.text.is_array() ? prompt.text.back().value("content", Json())
                                                       : prompt.text);
      call["completions"].push_back(sample.text);
    }
    call["completion_ids"].push_back(sample.ids);
    call["rows"].push_back(prompt.columns);
    if (!keys.is_http() && sample.outcome != nullptr && sample.outcome->contains("state"))
      call["environments"].push_back(sample.outcome->at("state"));
  }
  return call;
}

std::vector<Score> read_scores(const Json& list, size_t count) {
  if (!list.is_array())
    throw RewardFailure("gave {:.80}; return a list with a number for each sample",
                        dump_json(list));
  if (list.size() != count) {
    throw RewardFailure("gave {} rewards for {} samples; return one for each", list.size(), count);
  }
  std::vector<Score> scores;
  for (const Json& value : list) {
    if (value.is_number() || value.is_null()) {
      scores.push_back(value.is_null() ? Score() : value.get<double>());
      continue;
    }
    throw RewardFailure("gave {:.80}; return a finite number, or None where it does not apply",
                        value.is_string() ? value.get<std::string>() : dump_json(value))
        .of(scores.size());
  }
  return scores;
}

}  // namespace hone::tasks
