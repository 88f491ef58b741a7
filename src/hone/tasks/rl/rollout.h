#pragma once

#include <set>

#include "hone/base/random.h"
#include "hone/tasks/means.h"
#include "hone/tasks/rl/episode.h"
#include "hone/tasks/tools/toolbox.h"
#include "hone/train/task.h"

namespace hone::tasks {

// Some prompts, and the scored samples of each.
struct Rollout {
  std::vector<data::Prompt> prompts;
  int64_t group_size = 0;
  std::vector<Episode> episodes;  // By prompt, then by sample.

  int64_t size() const { return std::ssize(episodes); }
  const data::Prompt& prompt_of(int64_t sample) const { return prompts[sample / group_size]; }
  std::vector<Score> rewards_of(int64_t prompt) const;
};

// Samples from the policy and has the samples scored.
class RolloutSampler {
 public:
  explicit RolloutSampler(const train::TaskSetup& setup);

  Judge& judge() { return judge_; }
  const Judge& judge() const { return judge_; }
  Json tool_files() const { return toolbox_ ? toolbox_->files() : Json(); }

  // Tries the tools and the rewards, so that a fault is an InputError before the model is loaded.
  // Gives the tokens that they add to this prompt.
  int64_t try_on(const data::Prompt& prompt);

  struct Order {
    int64_t samples;  // Of each prompt.
    Random random;    // Prompt i draws from bits(first + i).
    int64_t first = 0;
    int64_t steps_done = 0;
    std::function<void()> before_token;
  };

  // On a mesh, each process samples and scores a portion of the prompts, and all get the whole.
  Rollout roll(const train::ModelRunner& runner, std::span<const data::Example> prompts,
               const Order& order);

  // The names of a rollout's figures, with nothing counted.
  Means blank_means() const;
  Means means_of(const Rollout& rollout) const;

  // The cache, and the layout of weights that training does not keep.
  static int64_t memory(const config::Config& config, const model::Model& model);

 private:
  std::vector<Episode> sample(const train::ModelRunner& runner, const model::Decoder& policy,
                              std::span<const data::Prompt> prompts, const Order& order);
  void score(const train::ModelRunner& runner, std::span<const data::Prompt> prompts,
             std::span<Episode> episodes, const Order& order);
  void watch_faults(const Rollout& rollout);
  void watch_rewards(const Rollout& rollout);

  const config::Config& config_;
  const config::Reinforcement& keys_;
  const text::Tokenizer& tokenizer_;
  Judge judge_;
  std::unique_ptr<Toolbox> toolbox_;  // Null without tools or an environment.

  // Of the calls since they were last judged.
  struct Faults {
    int64_t runs = 0;
    int64_t count = 0;
    std::string first;
  };
  Faults faults_;
  bool has_tool_worked_ = false;
  std::set<std::string> warned_of_;
};

}  // namespace hone::tasks
