#include "hone/tasks/grpo/rollout.h"

#include <algorithm>

#include "hone/generate/layer_cache.h"

namespace hone::tasks {

namespace {

// A sample's own pages, and one more for its share of a prompt.
int64_t sequence_bytes(const config::Grpo& keys, const model::Architecture& architecture) {
  return generate::cache_bytes(
      architecture, std::min(keys.max_new_tokens, architecture.max_positions) + ops::kPageTokens);
}

// From about 64 rows on, products run near their peak.
int64_t most_sequences(const config::Grpo& keys, const model::Architecture& architecture) {
  constexpr int64_t kCacheBytes = int64_t{1} << 31;
  return keys.max_sequences.value_or(
      std::clamp<int64_t>(kCacheBytes / sequence_bytes(keys, architecture), 1, 64));
}

const text::Tokenizer& required(const text::Tokenizer* tokenizer) {
  if (tokenizer == nullptr)
    throw InputError(
        "tokenizer.source: GRPO scores text, and the model has no tokenizer; name one");
  return *tokenizer;
}

Json scored_samples(const Rollout& rollout) {
  Json samples = Json::array();
  for (size_t i = 0; i < rollout.verdicts.size(); ++i) {
    const auto& [tokens, log_probabilities, ending, entropy] = rollout.answers[i];
    Json scores = Json::array();
    for (const Score& part : rollout.verdicts[i].parts)
      scores.push_back(part ? Json(*part) : Json());
    const Score& total = rollout.verdicts[i].total;
    samples.push_back({tokens, log_probabilities, ending, entropy, rollout.texts[i], scores,
                       total ? Json(*total) : Json()});
  }
  return samples;
}

void add_sample(Rollout& rollout, const Json& sample) {
  const auto score = [](const Json& number) {
    return number.is_null() ? Score() : number.get<double>();
  };
  rollout.answers.push_back({sample[0], sample[1], sample[2], sample[3]});
  rollout.texts.push_back(sample[4]);
  Verdict& verdict = rollout.verdicts.emplace_back();
  for (const Json& part : sample[5]) verdict.parts.push_back(score(part));
  verdict.total = score(sample[6]);
}

}  // namespace

std::vector<Score> Rollout::rewards_of(int64_t prompt) const {
  std::vector<Score> rewards;
  rewards.reserve(group_size);
  for (int64_t i = 0; i < group_size; ++i)
    rewards.push_back(verdicts[prompt * group_size + i].total);
  return rewards;
}

RolloutSampler::RolloutSampler(const train::TaskSetup& setup)
    : config_(setup.config),
      tokenizer_(required(setup.tokenizer)),
      judge_({setup.config, setup.tokenizer}) {}

Rollout RolloutSampler::roll(const train::ModelRunner& runner,
                             std::span<const data::Example> prompts, const Order& order) {
  if (runner.mesh.size() == 1) return roll_here(runner, prompts, order);
  const auto [index, count] = runner.mesh.portion();
  const int64_t begin = std::ssize(prompts) * index / count;
  Order own_order = order;
  own_order.first += begin;
  const Rollout own = roll_here(
      runner, prompts.subspan(begin, std::ssize(prompts) * (index + 1) / count - begin), own_order);

  Rollout all{.group_size = order.samples};
  for (const data::Example& prompt : prompts) all.prompts.push_back(data::Prompt::of(prompt));
  for (const Json& samples : runner.mesh.by_portion(scored_samples(own))) {
    for (const Json& sample : samples) add_sample(all, sample);
  }
  return all;
}

Rollout RolloutSampler::roll_here(const train::ModelRunner& runner,
                                  std::span<const data::Example> prompts, const Order& order) {
  const config::Grpo& keys = *config_.grpo;
  Rollout rollout{.group_size = order.samples};
  const std::vector<int32_t> stop_ids =
      keys.stop_ids.empty() ? model::stop_ids(runner.model, &tokenizer_)
                            : std::vector<int32_t>(keys.stop_ids.begin(), keys.stop_ids.end());
  std::vector<generate::Request> requests;
  for (const data::Example& prompt : prompts) {
    const uint64_t seed = order.random.bits(order.first + requests.size());
    requests.push_back({prompt.tokens,
                        keys.max_new_tokens,
                        {keys.temperature, keys.top_k, keys.top_p, seed},
                        stop_ids,
                        keys.stop,
                        order.samples});
    rollout.prompts.push_back(data::Prompt::of(prompt));
  }
  generate::Engine engine(runner.decoder(), runner.context,
                          {&tokenizer_, most_sequences(keys, runner.decoder().architecture()),
                           /*packs_weights=*/true, order.before_token});
  std::vector<Sample> samples;
  for (std::vector<generate::Completion>& group : engine.run(requests)) {
    for (generate::Completion& answer : group) {
      const int64_t index = rollout.size();
      rollout.texts.push_back(answer.text(tokenizer_));
      samples.push_back({&rollout.prompt_of(index), index % order.samples + 1, rollout.texts.back(),
                         answer.tokens});
      rollout.answers.push_back(std::move(answer));
    }
  }
  // Ranks in lockstep have the same samples, and a reward may be slow or random.
  if (runner.mesh.lockstep().rank() == 0 && !samples.empty())
    rollout.verdicts = judge_.score(samples, order.steps_done);
  return rollout;
}

int64_t RolloutSampler::memory(const config::Config& config, const model::Model& model) {
  const config::Grpo& keys = *config.grpo;
  const model::Architecture& architecture = model.decoder.architecture();
  const int64_t sequences =
      std::min(most_sequences(keys, architecture), config.data.batch_size * keys.num_generations);
  int64_t bytes = sequences * sequence_bytes(keys, architecture);
  for (const model::Parameter& parameter : model.decoder.trained_parameters())
    bytes += parameter.value.nbytes();
  return bytes;
}

RolloutTally::RolloutTally(const std::vector<std::string>& reward_names) {
  count("reward", 0, 0);
  for (const std::string& name : reward_names)
    count(reward_names_.emplace_back("reward/" + name), 0, 0);
  count("length", 0, 0);
  count("cut_off", 0, 0);
}

void RolloutTally::count(const std::string& name, double sum, double count) {
  auto entry = std::ranges::find(means_, name, &decltype(means_)::value_type::first);
  if (entry == means_.end()) entry = means_.insert(entry, {name, {}});
  entry->second.sum += sum;
  entry->second.count += count;
}

void RolloutTally::count(const Rollout& rollout) {
  for (int64_t i = 0; i < rollout.size(); ++i) {
    const auto& [parts, total] = rollout.verdicts[i];
    if (total) count("reward", *total);
    for (size_t part = 0; part < parts.size(); ++part) {
      if (parts[part]) count(reward_names_[part], *parts[part]);
    }
    count("length", std::ssize(rollout.answers[i].tokens));
    count("cut_off", rollout.answers[i].is_cut_off() ? 1 : 0);
  }
}

void RolloutTally::add(const RolloutTally& other) {
  for (const auto& [name, mean] : other.means_) count(name, mean.sum, mean.count);
}

// A reward that applied to no sample has no mean, which is logged as null.
train::Metrics RolloutTally::metrics() const {
  train::Metrics figures;
  for (const auto& [name, mean] : means_) figures.set(name, mean.sum / mean.count);
  return figures;
}

}  // namespace hone::tasks
