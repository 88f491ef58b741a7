#include "hone/tasks/grpo/grpo.h"

#include <fmt/ranges.h>

#include "hone/base/log.h"
#include "hone/ops/losses.h"
#include "hone/tasks/grpo/journal.h"
#include "hone/tasks/grpo/objective.h"

namespace hone::tasks {

Grpo::Grpo(const train::TaskSetup& setup)
    : DataTask(setup),
      keys_(setup.config.grpo.value()),
      rollouts_(setup),
      state_{Reference(setup)} {
  const data::Dataset& rows = setup.evaluation_only ? splits().eval.at(0).dataset : splits().train;
  rollouts_.judge().look_at(splits().train);
  for (const data::NamedDataset& set : splits().eval) rollouts_.judge().look_at(set.dataset);
  rollouts_.judge().try_on(data::Prompt::of(rows.example(0)), *setup.tokenizer);
  log::info("rewards: {}", fmt::join(rollouts_.judge().names(), ", "));
}

// A group stays in one micro-batch, so that its prompt is computed once, unless it is very long or
// the config asks for less.
int64_t Grpo::longest_row() const {
  constexpr int64_t kLongestWholeGroup = 2048;
  const int64_t prompt = DataTask::longest_row();
  return std::clamp(config().train.micro_batch_tokens.value_or(kLongestWholeGroup),
                    prompt + keys_.max_new_tokens,
                    prompt + keys_.num_generations * keys_.max_new_tokens);
}

train::Loss Grpo::loss_of(const Samples& samples, const train::ModelRunner& runner,
                          const ops::Batch& batch) {
  const auto stored = [&](std::vector<double> Experience::Entry::* values) {
    return batch.upload_by_prediction([&](int32_t sample, int64_t token) {
      return (state_.experience.entries[sample].*values)[token];
    });
  };
  const auto by_sample = [&](const Tensor& values) {
    return batch.sum_by_example(values, samples.lengths.size(0));
  };
  TokenTerms terms{.advantage = batch.by_prediction(samples.advantages),
                   .mean_of_sample = [&](const Tensor& values) {
                     return batch.by_prediction(by_sample(values).div(samples.lengths));
                   }};
  if (keys_.beta > 0) {
    terms.reference = state_.fresh
                          ? runner
                                .infer_log_probabilities(state_.reference.of(runner.decoder()),
                                                         batch, keys_.temperature)
                                .to(at::kDouble)
                          : stored(&Experience::Entry::reference);
  }
  const auto [hidden, context] = runner.forward(batch);
  terms.policy = ops::log_probabilities(context, hidden, runner.decoder().head, batch.targets,
                                        keys_.temperature)
                     .to(at::kDouble);
  terms.old = state_.fresh ? terms.policy.detach() : stored(&Experience::Entry::old);

  const auto [losses, kl, is_clipped] = token_loss(keys_, terms);
  const Tensor total = by_sample(losses).mul(samples.weights).sum();
  train::Loss loss{total,
                   {{"loss", total},
                    {"kl", by_sample(kl.detach()).sum()},
                    {"clipped", by_sample(is_clipped).sum()}}};
  if (state_.fresh) loss.kept.push_back(terms.old);
  if (state_.fresh && keys_.beta > 0) loss.kept.push_back(terms.reference);
  return loss;
}

double Grpo::keep_log_probabilities(const parallel::Mesh& mesh, const train::StepResults& results) {
  double gap = 0;
  for (const auto& [batch, kept] : results.micro_batches) {
    for (const auto& [row, first, count] : batch.row_spans()) {
      Experience::Entry& entry = state_.experience.entries[row];
      entry.old.assign(&kept[0][first], &kept[0][first] + count);
      if (keys_.beta > 0) entry.reference.assign(&kept[1][first], &kept[1][first] + count);
      const std::vector<float>& sampled = state_.fresh->answers[row].log_probabilities;
      for (int64_t i = 0; i < count; ++i) gap = std::max(gap, std::abs(entry.old[i] - sampled[i]));
    }
  }
  for (const Json& other : mesh.by_portion(gap)) gap = std::max<double>(gap, other);
  if (keys_.num_iterations > 1) state_.experience.share(mesh);
  return gap;
}

train::Step Grpo::make_step(int64_t step, const train::ModelRunner& runner) {
  const int64_t round = (step - 1) / keys_.num_iterations + 1;
  const std::vector<data::Example> prompts = examples(round);
  if ((step - 1) % keys_.num_iterations == 0) {
    state_.fresh =
        rollouts_.roll(runner, prompts,
                       {.samples = keys_.num_generations,
                        .random = Random(config().seed).fork("rollout").fork(round),
                        .steps_done = step - 1,
                        .before_token = [&] { train::abandon_step_if_stopped(runner.mesh); }});
    state_.experience = Experience(keys_, *state_.fresh, rollouts_.judge().names());
  }

  const Experience& experience = state_.experience;
  const int64_t scored = std::max<int64_t>(experience.unmasked_tokens(), 1);
  int64_t tokens = 0;
  for (const data::Example& prompt : prompts) tokens += prompt.size();
  std::vector<double> advantages;
  std::vector<double> lengths;
  std::vector<double> weights;
  for (const Experience::Entry& entry : experience.entries) {
    const int64_t length = std::ssize(entry.tokens);
    tokens += length;
    advantages.push_back(entry.advantage);
    lengths.push_back(length);
    weights.push_back(1 / loss_divisor(keys_, length, scored, std::ssize(experience.entries)));
  }
  const Samples samples{runner.upload(advantages), runner.upload(lengths), runner.upload(weights)};

  const auto report = [this, &mesh = runner.mesh, tokens,
                       scored](const train::StepResults& results) {
    train::Metrics metrics;
    metrics.set("loss", results.sum("loss"));
    metrics.set("tokens", tokens);
    for (const auto& [name, value] : state_.experience.metrics.entries()) metrics.set(name, value);
    metrics.set("kl", results.sum("kl") / scored);
    metrics.set("clip_share", results.sum("clipped") / scored);
    if (state_.fresh) metrics.set("sampler_gap", keep_log_probabilities(mesh, results));
    return metrics;
  };
  return {data::make_shared_batches(experience.groups(keys_, prompts),
                                    std::max(runner.micro_batch_tokens, longest_row()),
                                    dropout_noise(step), runner.mesh.portion()),
          std::bind_front(&Grpo::loss_of, this, samples), report};
}

void Grpo::count_passes(RolloutTally& tally, double share) const {
  tally.count("pass@1", share);
  if (eval_samples() > 1) tally.count(fmt::format("pass@{}", eval_samples()), share > 0 ? 1 : 0);
}

// Every evaluation draws the same numbers, so that scores differ only by what was learned.
train::Evaluation Grpo::evaluate(const train::ModelRunner& runner) {
  constexpr int64_t kSamplesAtOnce = 1024;
  const double mark = keys_.pass_reward.value_or(rollouts_.judge().full_marks()) - 1e-9;
  return evaluate_sets([&](const data::Dataset& dataset) {
    RolloutTally tally(rollouts_.judge().names());
    for_each_part(
        dataset, std::max<int64_t>(kSamplesAtOnce / eval_samples(), 1),
        [&](int64_t first, const auto& prompts) {
          const Rollout rollout = rollouts_.roll(
              runner, prompts,
              {eval_samples(), Random(config().seed).fork("evaluation"), first, state_.steps_done});
          tally.count(rollout);
          for (int64_t prompt = 0; prompt < std::ssize(prompts); ++prompt) {
            const double passed = std::ranges::count_if(
                rollout.rewards_of(prompt), [&](const Score& reward) { return reward >= mark; });
            count_passes(tally, passed / eval_samples());
          }
        });
    return tally;
  });
}

train::Evaluation Grpo::blank_evaluation() const {
  return evaluate_sets([&](const data::Dataset& /*dataset*/) {
    RolloutTally tally(rollouts_.judge().names());
    count_passes(tally, 0);
    return tally;
  });
}

std::unique_ptr<train::Callback> Grpo::make_callback() {
  return make_journal(keys_, state_, rollouts_.judge().names());
}

}  // namespace hone::tasks
