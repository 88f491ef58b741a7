#include "hone/tasks/rl/rollout.h"

#include <algorithm>

#include "hone/base/log.h"
#include "hone/generate/layer_cache.h"
#include "hone/model/gathered.h"
#include "hone/model/quantization.h"
#include "hone/tasks/tools/conversations.h"

namespace hone::tasks {

namespace {

// A sample's own pages, and one more for its share of a prompt.
int64_t sequence_bytes(const config::Reinforcement& keys, const model::Architecture& architecture) {
  return generate::cache_bytes(
      architecture, std::min(keys.max_new_tokens, architecture.max_positions) + ops::kPageTokens);
}

// From about 64 rows on, products run near their peak.
int64_t most_sequences(const config::Reinforcement& keys, const model::Architecture& architecture) {
  constexpr int64_t kCacheBytes = int64_t{1} << 31;
  return keys.max_sequences.value_or(
      std::clamp<int64_t>(kCacheBytes / sequence_bytes(keys, architecture), 1, 64));
}

const text::Tokenizer& required(const text::Tokenizer* tokenizer) {
  if (tokenizer == nullptr)
    throw InputError(
        "tokenizer.source: rewards score text, and the model has no tokenizer; name one");
  return *tokenizer;
}

}  // namespace

std::vector<Score> Rollout::rewards_of(int64_t prompt) const {
  std::vector<Score> rewards;
  rewards.reserve(group_size);
  for (int64_t i = 0; i < group_size; ++i)
    rewards.push_back(episodes[prompt * group_size + i].verdict.total);
  return rewards;
}

RolloutSampler::RolloutSampler(const train::TaskSetup& setup)
    : config_(setup.config),
      keys_(*config_.reinforcement()),
      tokenizer_(required(setup.tokenizer)),
      judge_({setup.config, setup.tokenizer, /*are_metrics=*/false, &setup}),
      toolbox_(keys_.has_turns() ? std::make_unique<Toolbox>(setup) : nullptr) {
  if (toolbox_ && toolbox_->gives_rewards()) judge_.add_environment();
  if (!judge_.names().empty()) return;
  throw InputError(
      "{}.rewards: missing, and the environment gives no reward; list one, or define "
      "`get_reward`",
      config_.task);
}

int64_t RolloutSampler::try_on(const data::Prompt& prompt) {
  if (!toolbox_) {
    judge_.try_on(prompt, tokenizer_);
    return 0;
  }
  const Episode episode = toolbox_->rehearse(prompt, judge_.row_of(prompt));
  judge_.try_on(episode.as_sample(prompt, 1));
  return std::max<int64_t>(std::ssize(episode.prompt) - std::ssize(prompt.tokens), 0);
}

Rollout RolloutSampler::roll(const train::ModelRunner& runner,
                             std::span<const data::Example> prompts, const Order& order) {
  Rollout rollout{.group_size = order.samples};
  for (const data::Example& prompt : prompts) rollout.prompts.push_back(data::Prompt::of(prompt));
  const auto [index, count] = runner.mesh.portion();
  const int64_t begin = std::ssize(prompts) * index / count;
  const auto own =
      std::span(rollout.prompts).subspan(begin, std::ssize(prompts) * (index + 1) / count - begin);
  Order own_order = order;
  own_order.first += begin;
  // Other processes may use its experts until by_portion() returns.
  const model::Decoder policy =
      keys_.gather_weights ? model::gathered(runner.decoder()) : runner.decoder();
  rollout.episodes = sample(runner, policy, own, own_order);
  score(runner, own, rollout.episodes, order);
  if (runner.mesh.size() > 1) {
    Json sent = Json::array();
    for (const Episode& episode : std::exchange(rollout.episodes, {}))
      sent.push_back(episode.to_json());
    for (const Json& portion : runner.mesh.by_portion(sent))
      std::ranges::transform(portion, std::back_inserter(rollout.episodes), Episode::from_json);
  }
  watch_faults(rollout);
  watch_rewards(rollout);
  return rollout;
}

std::vector<Episode> RolloutSampler::sample(const train::ModelRunner& runner,
                                            const model::Decoder& policy,
                                            std::span<const data::Prompt> prompts,
                                            const Order& order) {
  const std::vector<int32_t> stop_ids =
      keys_.stop_ids.empty() ? model::stop_ids(runner.model, &tokenizer_)
                             : std::vector<int32_t>(keys_.stop_ids.begin(), keys_.stop_ids.end());
  std::vector<generate::Request> requests;
  for (const data::Prompt& prompt : prompts) {
    const uint64_t seed = order.random.bits(order.first + requests.size());
    requests.push_back({prompt.tokens,
                        keys_.max_new_tokens,
                        {keys_.temperature, keys_.top_k, keys_.top_p, seed},
                        stop_ids,
                        keys_.stop,
                        order.samples});
  }
  const int64_t most = most_sequences(keys_, policy.architecture());
  generate::Engine engine(policy, runner.context,
                          {&tokenizer_, most, /*packs_weights=*/true, order.before_token});
  if (toolbox_) {
    std::vector<Start> starts;
    starts.reserve(prompts.size());
    for (int64_t i = 0; i < std::ssize(prompts); ++i)
      starts.push_back({&prompts[i], judge_.row_of(prompts[i]), order.first + i, requests[i]});
    return converse({keys_, *toolbox_, tokenizer_, engine, runner.mesh.lockstep(), most,
                     policy.architecture().max_positions},
                    starts);
  }
  std::vector<Episode> episodes;
  for (const std::vector<generate::Completion>& group : engine.run(requests)) {
    for (const generate::Completion& reply : group) {
      episodes.push_back({.prompt = prompts[episodes.size() / order.samples].tokens,
                          .text = reply.text(tokenizer_)});
      episodes.back().add_reply(reply);
    }
  }
  return episodes;
}

void RolloutSampler::score(const train::ModelRunner& runner, std::span<const data::Prompt> prompts,
                           std::span<Episode> episodes, const Order& order) {
  std::vector<Sample> samples;
  samples.reserve(episodes.size());
  for (int64_t i = 0; i < std::ssize(episodes); ++i)
    samples.push_back(episodes[i].as_sample(prompts[i / order.samples], i % order.samples + 1));
  judge_.run_models(runner, samples);
  // Ranks in lockstep have the same samples, and a reward may be slow or random.
  if (runner.mesh.lockstep().rank() > 0 || samples.empty()) return;
  for (size_t i = 0; Verdict& verdict : judge_.score(samples, order.steps_done))
    episodes[i++].verdict = std::move(verdict);
}

// A call that the model got wrong is for it to learn from, and says nothing of the tool.
void RolloutSampler::watch_faults(const Rollout& rollout) {
  for (const Episode& episode : rollout.episodes) {
    if (faults_.count == 0) faults_.first = episode.first_fault;
    if (episode.faults > 0 && warned_of_.insert("a fault").second)
      log::warn("a call has failed, and the model is told so; later ones are only counted. {}",
                episode.first_fault);
    if (episode.ending == Episode::kNoRoomForResult && warned_of_.insert("no room").second)
      log::warn("a sample was cut off, since a tool's result does not fit; raise {}.max_new_tokens",
                config_.task);
    faults_.runs += episode.runs;
    faults_.count += episode.faults;
  }
  // Enough that chance does not stop a run whose tools work. One that never has needs fewer.
  has_tool_worked_ |= faults_.count < faults_.runs;
  if (faults_.runs < (has_tool_worked_ ? 64 : 8)) return;
  const auto [runs, count, first] = std::exchange(faults_, {});
  if (count <= keys_.max_tool_failures * runs) return;
  throw train::TaskError(
      "{} of the last {} calls of tools failed, the first with\n{}\nCorrect that, with "
      "checkpoint.may_change=[tools] if a file changes, or set {}.max_tool_failures=1",
      count, runs, first, config_.task);
}

// None is meant for the samples that a reward does not apply to, but a forgotten `return` gives it
// too.
void RolloutSampler::watch_rewards(const Rollout& rollout) {
  const std::vector<std::string> names = judge_.names();
  for (size_t part = 0; part < names.size(); ++part) {
    const bool has_scored = std::ranges::any_of(rollout.episodes, [&](const Episode& episode) {
      return episode.verdict.parts[part].has_value();
    });
    if (!has_scored && keys_.rewards.empty())
      throw train::TaskError(
          "{}.environment: gave no sample of a rollout a reward; return a number from `get_reward`",
          config_.task);
    if (warned_of_.insert("reward/" + names[part]).second && !has_scored)
      log::warn("the reward {} is None for every sample of the first rollout", names[part]);
  }
}

Means RolloutSampler::blank_means() const {
  Means means;
  means.count("reward", 0, 0);
  for (const std::string& name : judge_.names()) means.count("reward/" + name, 0, 0);
  for (const char* name : {"length", "cut_off"}) means.count(name, 0, 0);
  if (!toolbox_) return means;
  for (const char* name : {"turns", "tool_calls", "tool_failures"}) means.count(name, 0, 0);
  return means;
}

Means RolloutSampler::means_of(const Rollout& rollout) const {
  Means means = blank_means();
  const std::vector<std::string> names = judge_.names();
  for (const Episode& episode : rollout.episodes) {
    const auto& [parts, total] = episode.verdict;
    if (total) means.count("reward", *total);
    for (size_t part = 0; part < parts.size(); ++part) {
      if (parts[part]) means.count("reward/" + names[part], *parts[part]);
    }
    means.count("length", std::ssize(episode.log_probabilities));
    means.count("cut_off", episode.is_cut_off ? 1 : 0);
    if (!toolbox_) continue;
    means.count("turns", episode.turns);
    means.count("tool_calls", episode.calls);
    means.count("tool_failures", episode.failures, episode.calls);
  }
  return means;
}

int64_t RolloutSampler::memory(const config::Config& config, const model::Model& model) {
  const config::Reinforcement& keys = *config.reinforcement();
  const model::Architecture& architecture = model.decoder.architecture();
  const int64_t sequences =
      std::min(most_sequences(keys, architecture), config.data.batch_size * keys.num_generations);
  int64_t bytes = sequences * sequence_bytes(keys, architecture);
  for (const model::Parameter& parameter : model.decoder.trained_parameters())
    bytes += parameter.value.nbytes();
  if (!keys.gather_weights || config.mesh.fsdp == 1) return bytes;
  // Under LoRA the layout of the gathered weights is not in the figure yet.
  for (const Tensor& weight : base_storage(model.decoder))
    bytes += weight.nbytes() * (model.lora ? 2 : 1) / std::max<int64_t>(config.mesh.tp, 1);
  return bytes;
}

}  // namespace hone::tasks
