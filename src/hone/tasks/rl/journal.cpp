#include "hone/tasks/rl/journal.h"

#include <bit>

#include "hone/base/log.h"
#include "hone/train/loggers/step_lines.h"

namespace hone::tasks {

namespace {

Json or_null(const Score& score) { return score ? Json(*score) : Json(); }

class Journal final : public train::Observer {
 public:
  Journal(const config::Reinforcement& keys, Reinforcement::State& state,
          std::vector<std::string> reward_names)
      : keys_(keys), state_(state), reward_names_(std::move(reward_names)) {}

  void check(const train::Run& run) override {
    if (!run.mesh.is_leader() || train::StepLines::may_write(file_of(run))) return;
    throw InputError(
        "output_dir: {} is there already and is no run's; move it or choose another folder",
        file_of(run).string());
  }

  void load(const train::CallbackState& saved) override {
    state_.reference.load(saved.values);
    state_.experience = Experience::load(saved);
    if (state_.critic) state_.critic->load(saved);
    flat_rollouts_ = saved.values.at("flat_rollouts");
  }

  void on_start(train::Run& run) override {
    state_.steps_done = run.step;
    if (keys_.beta > 0) state_.reference.of(run.model.decoder);
    if (state_.critic) state_.critic->share_base(run);
    if (run.mesh.is_leader()) lines_.emplace(file_of(run), run.step);
  }

  void before_update(train::Run& run, train::Metrics& metrics) override {
    if (state_.critic) state_.critic->update(run, metrics);
  }

  void after_update(train::Run& run, train::Metrics& metrics) override {
    state_.steps_done = run.step;
    const std::optional<Rollout> rollout = std::exchange(state_.fresh, std::nullopt);
    if (!rollout) return;
    for (int64_t i = 0; lines_ && i < rollout->size(); ++i)
      lines_->append(describe(run.step, *rollout, i));
    watch_spread(metrics);
  }

  train::CallbackState save() override {
    if (lines_) lines_->sync();
    train::CallbackState saved{{{"flat_rollouts", flat_rollouts_}}};
    state_.reference.save(saved.values);
    if (state_.critic) state_.critic->save(saved);
    if (state_.steps_done % keys_.num_iterations != 0) state_.experience.save(saved);
    return saved;
  }

 private:
  static fs::path file_of(const train::Run& run) { return run.folder.root / "completions.jsonl"; }

  Json describe(int64_t step, const Rollout& rollout, int64_t index) const {
    const Episode& episode = rollout.episodes[index];
    const Verdict& verdict = episode.verdict;
    Json parts = Json::object();
    for (size_t i = 0; i < reward_names_.size(); ++i)
      parts[reward_names_[i]] = or_null(verdict.parts[i]);
    Json line = {{"step", step},
                 {"group", index / rollout.group_size + 1},
                 {"sample", index % rollout.group_size + 1},
                 {"prompt", rollout.prompt_of(index).text},
                 {"completion", episode.text},
                 {"reward", or_null(verdict.total)},
                 {"rewards", parts},
                 {"advantage", state_.experience.entries[index].advantage},
                 {"ending", episode.ending},
                 {"ids", episode.tokens}};
    if (episode.messages.is_null()) return line;
    std::vector<int> is_sampled;
    is_sampled.reserve(episode.labels.size());
    for (const int32_t label : episode.labels)
      is_sampled.push_back(label != data::kUnscored ? 1 : 0);
    line.update(
        {{"prompt", episode.opening}, {"messages", episode.messages}, {"sampled", is_sampled}});
    return line;
  }

  void watch_spread(const train::Metrics& metrics) {
    constexpr int64_t kPatience = 10;
    const bool all_masked = state_.experience.unmasked_tokens() == 0;
    flat_rollouts_ = metrics.find("reward_std") == 0 || all_masked ? flat_rollouts_ + 1 : 0;
    // After 10, 20, 40 and so on.
    if (flat_rollouts_ % kPatience != 0 ||
        !std::has_single_bit<uint64_t>(flat_rollouts_ / kPatience))
      return;
    if (all_masked) {
      log::warn("for {} rollouts nothing has been learned: {}", flat_rollouts_,
                state_.critic
                    ? "no reward applies to any sample; check the rewards"
                    : "every sample is cut off, and those are masked; raise grpo.max_new_tokens");
      return;
    }
    log::warn(
        "for {} rollouts, all samples of a prompt have had the same reward. Only differences are "
        "learned from, so the rewards teach nothing. Unless the task is solved, read "
        "completions.jsonl, and give partial credit, easier prompts, a higher temperature or more "
        "max_new_tokens",
        flat_rollouts_);
  }

  const config::Reinforcement& keys_;
  Reinforcement::State& state_;
  std::vector<std::string> reward_names_;
  std::optional<train::StepLines> lines_;
  int64_t flat_rollouts_ = 0;
};

}  // namespace

std::unique_ptr<train::Callback> make_journal(const config::Reinforcement& keys,
                                              Reinforcement::State& state,
                                              std::vector<std::string> reward_names) {
  return std::make_unique<Journal>(keys, state, std::move(reward_names));
}

}  // namespace hone::tasks
