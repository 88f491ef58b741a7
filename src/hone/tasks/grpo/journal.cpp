#include "hone/tasks/grpo/journal.h"

#include <bit>

#include "hone/base/log.h"
#include "hone/train/loggers/step_lines.h"

namespace hone::tasks {

namespace {

Json or_null(const Score& score) { return score ? Json(*score) : Json(); }

class Journal final : public train::Observer {
 public:
  Journal(const config::Grpo& keys, Grpo::State& state, std::vector<std::string> reward_names)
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
    flat_rollouts_ = saved.values.at("flat_rollouts");
  }

  void on_start(train::Run& run) override {
    state_.steps_done = run.step;
    if (keys_.beta > 0) state_.reference.of(run.model.decoder);
    if (run.mesh.is_leader()) lines_.emplace(file_of(run), run.step);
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
    if (state_.steps_done % keys_.num_iterations != 0) state_.experience.save(saved);
    return saved;
  }

 private:
  static fs::path file_of(const train::Run& run) { return run.folder.root / "completions.jsonl"; }

  Json describe(int64_t step, const Rollout& rollout, int64_t index) const {
    const Verdict& verdict = rollout.verdicts[index];
    Json parts = Json::object();
    for (size_t i = 0; i < reward_names_.size(); ++i)
      parts[reward_names_[i]] = or_null(verdict.parts[i]);
    return {{"step", step},
            {"group", index / rollout.group_size + 1},
            {"sample", index % rollout.group_size + 1},
            {"prompt", rollout.prompt_of(index).text},
            {"completion", rollout.texts[index]},
            {"reward", or_null(verdict.total)},
            {"rewards", parts},
            {"advantage", state_.experience.entries[index].advantage},
            {"ending", name_of(rollout.answers[index].ending)},
            {"ids", rollout.answers[index].tokens}};
  }

  void watch_spread(const train::Metrics& metrics) {
    constexpr int64_t kPatience = 10;
    const bool all_masked = state_.experience.unmasked_tokens() == 0;
    flat_rollouts_ = metrics.find("flat_groups") == 1 || all_masked ? flat_rollouts_ + 1 : 0;
    // After 10, 20, 40 and so on.
    if (flat_rollouts_ % kPatience != 0 ||
        !std::has_single_bit<uint64_t>(flat_rollouts_ / kPatience))
      return;
    if (all_masked) {
      log::warn(
          "for {} rollouts nothing has been learned: every sample is cut off, and those are "
          "masked; raise "
          "grpo.max_new_tokens",
          flat_rollouts_);
      return;
    }
    log::warn(
        "for {} rollouts, all samples of a prompt have had the same reward. GRPO learns only from "
        "differences "
        "within a group, so the rewards teach nothing. Unless the task is solved, read "
        "completions.jsonl, and give "
        "partial credit, easier prompts, a higher grpo.temperature or more grpo.max_new_tokens",
        flat_rollouts_);
  }

  const config::Grpo& keys_;
  Grpo::State& state_;
  std::vector<std::string> reward_names_;
  std::optional<train::StepLines> lines_;
  int64_t flat_rollouts_ = 0;
};

}  // namespace

std::unique_ptr<train::Callback> make_journal(const config::Grpo& keys, Grpo::State& state,
                                              std::vector<std::string> reward_names) {
  return std::make_unique<Journal>(keys, state, std::move(reward_names));
}

}  // namespace hone::tasks
