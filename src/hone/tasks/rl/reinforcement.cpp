#include "hone/tasks/rl/reinforcement.h"

#include <fmt/ranges.h>

#include "hone/base/log.h"
#include "hone/ops/losses.h"
#include "hone/tasks/measure.h"
#include "hone/tasks/rl/journal.h"

namespace hone::tasks {

Reinforcement::Reinforcement(const train::TaskSetup& setup)
    : DataTask(setup),
      keys_(*setup.config.reinforcement()),
      rollouts_(setup),
      state_{Reference(setup)} {
  const data::Dataset& rows = setup.evaluation_only ? splits().eval.at(0).dataset : splits().train;
  rollouts_.judge().look_at(splits().train);
  for (const data::NamedDataset& set : splits().eval) rollouts_.judge().look_at(set.dataset);
  added_to_prompts_ = rollouts_.try_on(data::Prompt::of(rows.example(0)));
  log::info("rewards: {}", fmt::join(rollouts_.judge().names(), ", "));
}

// A group stays in one micro-batch, so that its prompt is computed once, unless it is very long or
// the config asks for less.
int64_t Reinforcement::longest_row() const {
  constexpr int64_t kLongestWholeGroup = 2048;
  const int64_t prompt = DataTask::longest_row() + added_to_prompts_;
  return std::clamp(config().train.micro_batch_tokens.value_or(kLongestWholeGroup),
                    prompt + keys_.max_new_tokens,
                    prompt + keys_.num_generations * keys_.max_new_tokens);
}

Rollout Reinforcement::roll(const train::ModelRunner& runner,
                            std::span<const data::Example> prompts, int64_t round,
                            int64_t attempt) {
  return rollouts_.roll(runner, prompts,
                        {.samples = keys_.num_generations,
                         .random = Random(config().seed).fork("rollout").fork(round),
                         .first = attempt * config().data.batch_size,
                         .steps_done = (round - 1) * keys_.num_iterations,
                         .before_token = [&] { train::abandon_step_if_stopped(runner.mesh); }});
}

void Reinforcement::measure_experience(const train::ModelRunner& runner) {
  std::vector<Experience::Figure> figures = {&Experience::Entry::old};
  if (state_.critic) figures.push_back(&Experience::Entry::values);
  if (keys_.beta > 0) figures.push_back(&Experience::Entry::reference);
  const auto compute = [&](const train::ModelRunner& own, const ops::Batch& batch) {
    train::abandon_step_if_stopped(own.mesh);
    const auto [hidden, context] = own.forward(batch);
    Tensors all = {ops::log_probabilities(context, hidden, own.decoder().head, batch.targets,
                                          keys_.temperature)};
    if (state_.critic) all.push_back(state_.critic->values(own, batch, hidden));
    if (keys_.beta > 0)
      all.push_back(own.infer_log_probabilities(state_.reference.of(own.decoder()), batch,
                                                keys_.temperature));
    return all;
  };
  Measures measures = measure(runner, state_.experience.groups(keys_.num_generations),
                              micro_batch_tokens(runner), compute);
  for (size_t i = 0; i < measures.size(); ++i) {
    for (size_t figure = 0; figure < measures[i].size(); ++figure)
      state_.experience.entries[i].*figures[figure] = std::move(measures[i][figure]);
  }
}

double Reinforcement::sampler_gap() const {
  double gap = 0;
  for (size_t i = 0; const Experience::Entry& entry : state_.experience.entries) {
    const std::vector<float>& sampled = state_.fresh->episodes[i++].log_probabilities;
    for (size_t token = 0; token < entry.old.size(); ++token)
      gap = std::max(gap, std::abs(entry.old[token] - sampled[token]));
  }
  return gap;
}

Tensor Reinforcement::entropy_bonus(const ops::Context& context, const Tensor& hidden,
                                    const ops::Head& head, const ops::Batch& batch) const {
  const double weight =
      keys_.entropy_weight / std::max<int64_t>(state_.experience.unmasked_tokens(), 1);
  const Tensor weights = batch.upload_by_prediction([&](int32_t, int64_t) { return weight; });
  return ops::entropy(context, hidden, head, weights.to(at::kFloat), keys_.temperature);
}

train::Step Reinforcement::make_step(int64_t step, const train::ModelRunner& runner) {
  const int64_t round = (step - 1) / keys_.num_iterations + 1;
  if ((step - 1) % keys_.num_iterations == 0) gather_experience(runner, round);
  std::vector<Experience::Entry>& entries = state_.experience.entries;
  if (entries.at(0).prompt.empty()) {  // As format 2 saved them.
    const std::vector<data::Example> prompts = examples(round);
    for (size_t i = 0; i < entries.size(); ++i)
      entries[i].prompt = prompts.at(i / keys_.num_generations).tokens;
  }
  train::Step work = learn(runner, dropout_noise(step));
  work.report = [this, own_of = work.report](const train::StepResults& results) {
    train::Metrics metrics;
    metrics.set("loss", results.sum("loss"));
    metrics.set("tokens", state_.experience.all_tokens(keys_.num_generations));
    for (const train::Metrics& more : {state_.experience.metrics, own_of(results)}) {
      for (const auto& [name, value] : more.entries()) metrics.set(name, value);
    }
    return metrics;
  };
  return work;
}

void Reinforcement::count_passes(Means& means, double share) const {
  means.count("pass@1", share);
  if (eval_samples() > 1) means.count(fmt::format("pass@{}", eval_samples()), share > 0 ? 1 : 0);
}

// Every evaluation draws the same numbers, so that scores differ only by what was learned.
train::Evaluation Reinforcement::evaluate(const train::ModelRunner& runner) {
  // No more environments live at once than in training.
  const int64_t at_once =
      keys_.environment ? config().data.batch_size * keys_.num_generations : 1024;
  const double mark = keys_.pass_reward.value_or(rollouts_.judge().full_marks()) - 1e-9;
  return evaluate_sets([&](const data::Dataset& dataset) {
    Means means;
    for_each_part(
        dataset, std::max<int64_t>(at_once / eval_samples(), 1),
        [&](int64_t first, const auto& prompts) {
          const Rollout rollout = rollouts_.roll(
              runner, prompts,
              {eval_samples(), Random(config().seed).fork("evaluation"), first, state_.steps_done});
          means.add(rollouts_.means_of(rollout));
          for (int64_t prompt = 0; prompt < std::ssize(prompts); ++prompt) {
            const double passed = std::ranges::count_if(
                rollout.rewards_of(prompt), [&](const Score& reward) { return reward >= mark; });
            count_passes(means, passed / eval_samples());
          }
        });
    return means;
  });
}

train::Evaluation Reinforcement::blank_evaluation() const {
  return evaluate_sets([&](const data::Dataset& /*dataset*/) {
    Means means = rollouts_.blank_means();
    count_passes(means, 0);
    return means;
  });
}

std::unique_ptr<train::Callback> Reinforcement::make_callback() {
  return make_journal(keys_, state_, rollouts_.judge().names());
}

}  // namespace hone::tasks
