#include "hone/tasks/rl/ppo.h"

#include <cmath>

#include "hone/ops/losses.h"
#include "hone/tasks/rl/objective.h"

namespace hone::tasks {
namespace {

using Entry = Experience::Entry;

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // Of the distances from it.

  // As Welford's, in which nothing cancels.
  void add(double value) {
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }
  double variance() const { return squares / std::max(count - 1, 1.0); }
};

// Generalised advantage estimation (Schulman et al., 2016), over the tokens that were sampled.
void estimate_advantages(const config::Ppo& keys, std::span<const double> rewards, Entry& entry) {
  entry.advantages.resize(rewards.size());
  entry.returns.resize(rewards.size());
  double next_value = 0;
  double advantage = 0;
  for (size_t i = rewards.size(); i-- > 0;) {
    const double surprise = rewards[i] + keys.gamma * next_value - entry.values[i];
    advantage = entry.advantages[i] = surprise + keys.gamma * keys.gae_lambda * advantage;
    next_value = entry.values[i];
    entry.returns[i] = advantage + next_value;
  }
}

// Gives the advantages a mean of 0 and a deviation of 1, and notes how good the values were.
void whiten(Experience& experience) {
  Moments advantages;
  Moments returns;
  Moments values;
  for (const Entry& entry : experience.entries) {
    for (const double it : entry.advantages) advantages.add(it);
    for (const double it : entry.returns) returns.add(it);
    for (const double it : entry.values) values.add(it);
  }
  experience.metrics.set("value", values.mean);
  experience.metrics.set("explained_variance", 1 - advantages.variance() / returns.variance());
  for (Entry& entry : experience.entries) {
    for (double& it : entry.advantages) {
      it = (it - advantages.mean) / std::sqrt(advantages.variance() + 1e-8);
      entry.advantage += it / std::ssize(entry.advantages);
    }
  }
}

// [predictions]: the worse of the value's own error and that of the value held near its old one.
Tensor value_losses(const config::Ppo& keys, const Experience& experience, const ops::Batch& batch,
                    const Tensor& values) {
  const Tensor old = experience.upload(batch, &Entry::values);
  const Tensor returns = experience.upload(batch, &Entry::returns);
  const Tensor free = values.sub(returns).square();
  const Tensor held =
      values.sub(old).clamp(-keys.value_clip, keys.value_clip).add(old).sub(returns).square();
  return held.where(held.gt(free), free).div(2);
}

}  // namespace

Ppo::Ppo(const train::TaskSetup& setup)
    : Reinforcement(setup), keys_(setup.config.ppo.value()), setup_(setup) {
  if (!setup.evaluation_only) Critic::check(setup);
}

void Ppo::gather_experience(const train::ModelRunner& runner, int64_t round) {
  const Rollout& rollout = state().fresh.emplace(roll(runner, examples(round), round));
  Experience& experience = state().experience = Experience(rollout, rollouts().means_of(rollout));
  for (int64_t i = 0; i < rollout.size(); ++i)
    experience.entries[i].is_masked = !rollout.episodes[i].verdict.total;
  measure_experience(runner);
  Moments kl;
  Moments scores;
  for (int64_t i = 0; i < rollout.size(); ++i) {
    Entry& entry = experience.entries[i];
    if (entry.is_masked) continue;
    std::vector<double> rewards = keys_.beta > 0 ? kl_of_tokens(keys_, entry.old, entry.reference)
                                                 : std::vector<double>(entry.old.size());
    for (double& it : rewards) {
      kl.add(it);
      it *= -keys_.beta;
    }
    scores.add(*rollout.episodes[i].verdict.total);
    rewards.back() += *rollout.episodes[i].verdict.total;
    estimate_advantages(keys_, rewards, entry);
  }
  experience.metrics.set("reward_std", std::sqrt(scores.variance()));
  experience.metrics.set("kl", kl.mean);
  whiten(experience);
}

train::Loss Ppo::loss_of(const Tensor& weight, const train::ModelRunner& runner,
                         const ops::Batch& batch) {
  const Experience& experience = state().experience;
  const Critic& critic = *state().critic;
  const auto mean = [&](const Tensor& values) {
    return batch.sum_by_example(values, std::ssize(experience.entries)).mul(weight).sum();
  };
  const auto value_loss_of = [&](const Tensor& hidden) {
    return mean(value_losses(keys_, experience, batch, critic.values(runner, batch, hidden)));
  };
  Tensor value_loss;
  if (!critic.is_head()) {  // Its activations are then gone before the policy's are made.
    value_loss = value_loss_of({});
    value_loss.backward(value_loss.new_full({}, runner.context.loss_scale));
  }
  const auto [hidden, context] = runner.forward(batch);
  const Tensor log_ratio = ops::log_probabilities(context, hidden, runner.decoder().head,
                                                  batch.targets, keys_.temperature)
                               .to(at::kDouble)
                               .sub(experience.upload(batch, &Entry::old));
  const Tensor advantage = experience.upload(batch, &Entry::advantages);
  auto [losses, kl, is_clipped] = clipped_loss(keys_, log_ratio, advantage);
  if (keys_.dual_clip) {
    const Tensor most = advantage.mul(-*keys_.dual_clip);
    losses = most.where(advantage.lt(0).logical_and(losses.gt(most)), losses);
  }
  Tensor loss = mean(losses);
  if (keys_.entropy_weight > 0)
    loss = loss.sub(entropy_bonus(context, hidden, runner.decoder().head, batch));
  if (critic.is_head()) value_loss = value_loss_of(hidden);
  return {critic.is_head() ? loss.add(value_loss) : loss,
          {{"loss", loss}, {"value_loss", value_loss.detach()}, {"clip_share", mean(is_clipped)}}};
}

train::Step Ppo::learn(const train::ModelRunner& runner, Random noise) {
  const Experience& experience = state().experience;
  state().critic->zero_gradients();
  const double weight = 1.0 / std::max<int64_t>(experience.unmasked_tokens(), 1);
  const auto report = [this](const train::StepResults& results) {
    train::Metrics metrics;
    for (const char* name : {"value_loss", "clip_share"}) metrics.set(name, results.sum(name));
    if (state().fresh) metrics.set("sampler_gap", sampler_gap());
    return metrics;
  };
  return {data::make_shared_batches(experience.groups(keys_.num_generations),
                                    micro_batch_tokens(runner), noise, runner.mesh.portion()),
          std::bind_front(&Ppo::loss_of, this, runner.upload({&weight, 1})), report};
}

}  // namespace hone::tasks
