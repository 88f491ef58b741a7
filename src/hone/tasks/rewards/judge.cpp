#include "hone/tasks/rewards/judge.h"

#include <algorithm>
#include <cmath>

#include "hone/base/signals.h"
#include "hone/train/task.h"

namespace hone::tasks {

namespace {

std::vector<std::unique_ptr<Reward>> make_rewards(const config::Reward& keys,
                                                  const RewardSetup& setup) {
  if (auto supplied = SuppliedRewards::find(keys); !supplied.empty()) return supplied;
  if (keys.is_python()) return make_python_rewards(keys, setup);
  std::vector<std::unique_ptr<Reward>> one;
  if (keys.is_model()) {
    one.push_back(make_model_reward(keys, setup));
  } else {
    one.push_back(keys.is_http() ? make_http_reward(keys) : make_built_in(keys, setup));
  }
  return one;
}

// A call gets many samples. The first that fails alone is the one to look at.
RewardFailure singled_out(Reward& reward, std::span<const Sample> samples, int64_t step,
                          const RewardFailure& failure) {
  if (samples.size() == 1) return failure.of(0);
  for (size_t i = 0;
       i < samples.size() && !failure.sample && reward.can_single_out() && !StopSignals::received();
       ++i) {
    try {
      reward.score(samples.subspan(i, 1), step);
    } catch (const RewardFailure& alone) {
      return alone.of(i);
    }
  }
  return failure;
}

std::string explain(const Reward& reward, std::span<const Sample> samples,
                    const RewardFailure& failure) {
  const Sample& sample = samples[failure.sample.value_or(0)];
  return fmt::format(
      "{}, on {}sample {} of {} ({:.100}): {}", reward.origin,
      failure.sample ? "" : fmt::format("{} samples together, from ", samples.size()),
      sample.number, sample.prompt->origin, dump_json(sample.text), failure.what());
}

class EnvironmentReward final : public Reward {
 public:
  EnvironmentReward() : Reward("environment", "the environment's reward") {}

  std::vector<Score> score(std::span<const Sample> samples, int64_t /*step*/) override {
    Json rewards = Json::array();
    for (const Sample& sample : samples) rewards.push_back(sample.outcome->value("reward", Json()));
    return read_scores(rewards, samples.size());
  }
};

// The same samples, of rows whose cells have their values.
struct SamplesWithValues {
  SamplesWithValues(std::span<const Sample> originals, const CellValues& cells)
      : samples(originals.begin(), originals.end()) {
    for (Sample& sample : samples) {
      const auto [entry, is_new] = prompts.try_emplace(sample.prompt);
      if (is_new) entry->second = cells.with_values(*sample.prompt);
      sample.prompt = &entry->second;
    }
  }

  std::vector<Sample> samples;
  std::map<const data::Prompt*, data::Prompt> prompts;
};

}  // namespace

Judge::Judge(const RewardSetup& setup)
    : cells_(setup.config.data),
      has_environment_(!setup.are_metrics && setup.config.reinforcement()->environment) {
  const std::vector<config::Reward>& listed =
      setup.are_metrics ? setup.config.eval.metrics : setup.config.reinforcement()->rewards;
  for (size_t i = 0; i < listed.size(); ++i) {
    if (listed[i].name == "choice") continue;
    const bool is_external = listed[i].is_python() || listed[i].is_http();
    try {
      std::vector<std::unique_ptr<Reward>> rewards = make_rewards(listed[i], setup);
      firsts_.push_back(rewards.front().get());
      for (std::unique_ptr<Reward>& reward : rewards) {
        const std::vector<std::string> taken = names();
        const std::string plain = reward->name;
        for (int copy = 2; std::ranges::count(taken, reward->name) > 0; ++copy) {
          reward->name = fmt::format("{}_{}", plain, copy);
        }
        entries_.push_back({std::move(reward), listed[i].weight, is_external,
                            !is_external && listed[i].needs_right_answer()});
      }
    } catch (const InputError& error) {
      throw InputError("{}.{}[{}]: {}", setup.section(), setup.are_metrics ? "metrics" : "rewards",
                       i, error.what());
    }
  }
}

void Judge::add_environment() {
  entries_.push_back({std::make_unique<EnvironmentReward>(), 1, false, false});
}

std::vector<std::string> Judge::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) all.push_back(entry.reward->name);
  return all;
}

double Judge::full_marks() const {
  double sum = 0;
  for (const Entry& entry : entries_)
    sum += std::max(entry.weight, 0.0) * entry.reward->full_marks();
  return sum;
}

Json Judge::files() {
  Json all = Json::array();
  for (Reward* reward : firsts_) all.push_back(reward->files());
  return all;
}

void Judge::look_at(const data::Dataset& prompts) {
  if (!has_environment_ && std::ranges::none_of(entries_, &Entry::takes_values)) return;
  for (int64_t i = 0; i < prompts.size(); ++i) cells_.look_at(data::Prompt::of(prompts.example(i)));
}

void Judge::try_on(const data::Prompt& prompt, const text::Tokenizer& tokenizer, const Json* reply,
                   bool only_right_answer) {
  // The prompt's own last tokens are text that any tokenizer can spell.
  const std::vector<int32_t> ids(
      prompt.tokens.end() - std::min<int64_t>(std::ssize(prompt.tokens), 16), prompt.tokens.end());
  try_on({&prompt, 1, tokenizer.decode(ids, /*skip_special=*/true), ids, reply}, only_right_answer);
}

void Judge::try_on(const Sample& sample, bool only_right_answer) {
  const std::vector<Sample> trial = {sample};
  const SamplesWithValues valued(trial, cells_);
  for (const auto& [reward, weight, takes_values, needs_right_answer] : entries_) {
    if (only_right_answer && !needs_right_answer) continue;
    try {
      reward->score(takes_values ? valued.samples : trial, 0);
    } catch (const RewardFailure& failure) {
      throw InputError("{}, on a trial answer to {}: {}", reward->origin, sample.prompt->origin,
                       failure.what());
    }
  }
}

void Judge::run_models(const train::ModelRunner& runner, std::span<const Sample> samples) {
  for (const Entry& entry : entries_) {
    try {
      entry.reward->run_model(runner, samples);
    } catch (const RewardFailure& failure) {
      throw train::TaskError("{}", explain(*entry.reward, samples, failure));
    }
  }
}

std::vector<Verdict> Judge::score(std::span<const Sample> samples, int64_t step) {
  std::vector<Verdict> verdicts(samples.size());
  const SamplesWithValues valued(samples, cells_);
  for (const auto& [reward, weight, takes_values, needs_right_answer] : entries_) {
    const std::span<const Sample> given = takes_values ? valued.samples : samples;
    try {
      const std::vector<Score> scores = reward->score(given, step);
      for (size_t i = 0; i < scores.size(); ++i) {
        verdicts[i].parts.push_back(scores[i]);
        if (!scores[i]) continue;
        verdicts[i].total = verdicts[i].total.value_or(0) + weight * *scores[i];
        // Squares of rewards must stay finite too.
        if (std::abs(*verdicts[i].total) > 1e30)
          throw RewardFailure("gave {}; scale it down", *scores[i]).of(i);
      }
    } catch (const RewardFailure& failure) {
      throw train::TaskError("{}",
                             explain(*reward, samples, singled_out(*reward, given, step, failure)));
    }
  }
  return verdicts;
}

}  // namespace hone::tasks
