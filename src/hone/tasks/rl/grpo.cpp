#include "hone/tasks/rl/grpo.h"

#include <numeric>

#include "hone/ops/losses.h"
#include "hone/tasks/rl/objective.h"

namespace hone::tasks {

// DAPO's dynamic sampling. The further prompts are drawn at random, so that a step depends on no
// earlier one's draws.
int64_t Grpo::replace_flat_groups(const train::ModelRunner& runner, int64_t round,
                                  Rollout& rollout) {
  const auto is_flat = [&](const Rollout& of, int64_t prompt) {
    return compare_rewards(keys_, of.rewards_of(prompt)).deviation == 0;
  };
  std::vector<int64_t> flat;
  for (int64_t prompt = std::ssize(rollout.prompts); prompt-- > 0;) {
    if (is_flat(rollout, prompt)) flat.push_back(prompt);
  }
  const int64_t at_first = std::ssize(flat);
  const int64_t size = rollout.group_size;
  for (int64_t attempt = 1; attempt <= keys_.resample && !flat.empty(); ++attempt) {
    const Random draws = Random(config().seed).fork("resample").fork(round).fork(attempt);
    std::vector<data::Example> prompts;
    for (size_t i = 0; i < std::min(2 * flat.size(), rollout.prompts.size()); ++i)
      prompts.push_back(
          splits().train.example(static_cast<int64_t>(draws.bits(i) % splits().train.size())));
    Rollout more = roll(runner, prompts, round, attempt);
    for (int64_t i = 0; i < std::ssize(prompts) && !flat.empty(); ++i) {
      if (is_flat(more, i)) continue;
      rollout.prompts[flat.back()] = std::move(more.prompts[i]);
      std::ranges::move(std::span(more.episodes).subspan(i * size, size),
                        rollout.episodes.begin() + flat.back() * size);
      flat.pop_back();
    }
  }
  return at_first - std::ssize(flat);
}

void Grpo::gather_experience(const train::ModelRunner& runner, int64_t round) {
  Rollout rollout = roll(runner, examples(round), round);
  const int64_t groups = std::ssize(rollout.prompts);
  Means means = rollouts().means_of(rollout);  // Before any choice among the groups.
  const int64_t replaced = keys_.resample > 0 ? replace_flat_groups(runner, round, rollout) : 0;
  for (int64_t prompt = 0; prompt < groups; ++prompt) {
    const double deviation = compare_rewards(keys_, rollout.rewards_of(prompt)).deviation;
    means.count("reward_std", deviation);
    means.count("flat_groups", deviation == 0 ? 1 : 0);
  }
  if (keys_.resample > 0) means.count("resampled", replaced, groups);
  Experience& experience = state().experience = Experience(rollout, std::move(means));

  if (keys_.beta > 0 && keys_.kl_in_reward) measure_experience(runner);
  double all_kl = 0;
  for (int64_t prompt = 0; prompt < groups; ++prompt) {
    const int64_t first = prompt * rollout.group_size;
    std::vector<Score> rewards = rollout.rewards_of(prompt);
    for (int64_t i = 0; i < rollout.group_size; ++i) {
      Experience::Entry& entry = experience.entries[first + i];
      entry.is_masked = keys_.mask_truncated && rollout.episodes[first + i].is_cut_off;
      if (entry.is_masked || entry.reference.empty()) continue;
      const std::vector<double> kl = kl_of_tokens(keys_, entry.old, entry.reference);
      const double sum = std::accumulate(kl.begin(), kl.end(), 0.0);
      all_kl += sum;
      if (rewards[i]) *rewards[i] -= keys_.beta * sum;
    }
    for (int64_t i = 0; const double advantage : compare_rewards(keys_, rewards).advantages)
      experience.entries[first + i++].advantage = advantage;
  }
  if (keys_.kl_in_reward)
    experience.metrics.set("kl", all_kl / std::max<int64_t>(experience.unmasked_tokens(), 1));
  state().fresh = std::move(rollout);
}

train::Loss Grpo::loss_of(const Samples& samples, const train::ModelRunner& runner,
                          const ops::Batch& batch) {
  auto& [reference, critic, experience, fresh, steps_done] = state();
  const auto by_sample = [&](const Tensor& values) {
    return batch.sum_by_example(values, samples.lengths.size(0));
  };
  TokenTerms terms{
      .advantage = batch.by_prediction(samples.advantages),
      .over_sample = [&](const Tensor& values) {
        const Tensor sums = by_sample(values);
        return batch.by_prediction(keys_.ratio == "product" ? sums : sums.div(samples.lengths));
      }};
  if (has_kl_loss()) {
    terms.reference = fresh ? runner
                                  .infer_log_probabilities(reference.of(runner.decoder()), batch,
                                                           keys_.temperature)
                                  .to(at::kDouble)
                            : experience.upload(batch, &Experience::Entry::reference);
  }
  const auto [hidden, context] = runner.forward(batch);
  terms.policy = ops::log_probabilities(context, hidden, runner.decoder().head, batch.targets,
                                        keys_.temperature)
                     .to(at::kDouble);
  terms.old = fresh ? terms.policy.detach() : experience.upload(batch, &Experience::Entry::old);

  const auto [losses, kl, is_clipped] = token_loss(keys_, terms);
  Tensor total = by_sample(losses).mul(samples.weights).sum();
  if (keys_.entropy_weight > 0)
    total = total.sub(entropy_bonus(context, hidden, runner.decoder().head, batch));
  train::Loss loss{total,
                   {{"loss", total},
                    {"kl", by_sample(kl.detach()).sum()},
                    {"clipped", by_sample(is_clipped).sum()}}};
  if (fresh) loss.kept.push_back(terms.old);
  if (fresh && has_kl_loss()) loss.kept.push_back(terms.reference);
  return loss;
}

double Grpo::keep_log_probabilities(const parallel::Mesh& mesh, const train::StepResults& results) {
  Experience& experience = state().experience;
  for (Experience::Entry& entry : experience.entries) entry.old = entry.reference = {};
  for (const auto& [batch, kept] : results.micro_batches) {
    for (const auto& [row, first, count] : batch.row_spans()) {
      Experience::Entry& entry = experience.entries[row];
      entry.old.assign(&kept[0][first], &kept[0][first] + count);
      if (has_kl_loss()) entry.reference.assign(&kept[1][first], &kept[1][first] + count);
    }
  }
  double gap = 0;
  for (const Json& other : mesh.by_portion(sampler_gap())) gap = std::max<double>(gap, other);
  if (keys_.num_iterations > 1) experience.share(mesh);
  return gap;
}

train::Step Grpo::learn(const train::ModelRunner& runner, Random noise) {
  const Experience& experience = state().experience;
  const int64_t scored = std::max<int64_t>(experience.unmasked_tokens(), 1);
  std::vector<double> advantages;
  std::vector<double> lengths;
  std::vector<double> weights;
  for (const Experience::Entry& entry : experience.entries) {
    advantages.push_back(entry.advantage);
    lengths.push_back(entry.sampled());
    weights.push_back(1 /
                      loss_divisor(keys_, entry.sampled(), scored, std::ssize(experience.entries)));
  }
  const Samples samples{runner.upload(advantages), runner.upload(lengths), runner.upload(weights)};

  const auto report = [this, &mesh = runner.mesh, scored](const train::StepResults& results) {
    train::Metrics metrics;
    if (!keys_.kl_in_reward) metrics.set("kl", results.sum("kl") / scored);
    metrics.set("clip_share", results.sum("clipped") / scored);
    if (state().fresh) metrics.set("sampler_gap", keep_log_probabilities(mesh, results));
    return metrics;
  };
  const bool needs_advantage = !has_kl_loss() && keys_.entropy_weight == 0;
  return {data::make_shared_batches(experience.groups(keys_.num_generations, needs_advantage),
                                    micro_batch_tokens(runner), noise, runner.mesh.portion()),
          std::bind_front(&Grpo::loss_of, this, samples), report};
}

}  // namespace hone::tasks
