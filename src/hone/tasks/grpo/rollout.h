#pragma once

#include "hone/base/random.h"
#include "hone/generate/engine.h"
#include "hone/tasks/rewards/judge.h"
#include "hone/train/task.h"

namespace hone::tasks {

// Some prompts, and the scored samples of each.
struct Rollout {
  std::vector<data::Prompt> prompts;
  int64_t group_size = 0;
  // By prompt, then by sample.
  std::vector<generate::Completion> answers;
  std::vector<std::string> texts;
  std::vector<Verdict> verdicts;

  int64_t size() const { return std::ssize(answers); }
  const data::Prompt& prompt_of(int64_t sample) const { return prompts[sample / group_size]; }
  std::vector<Score> rewards_of(int64_t prompt) const;
};

// Samples from the policy and has the samples scored.
class RolloutSampler {
 public:
  explicit RolloutSampler(const train::TaskSetup& setup);

  Judge& judge() { return judge_; }
  const Judge& judge() const { return judge_; }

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

  // The cache, and the layout of weights that training does not keep.
  static int64_t memory(const config::Config& config, const model::Model& model);

 private:
  Rollout roll_here(const train::ModelRunner& runner, std::span<const data::Example> prompts,
                    const Order& order);

  const config::Config& config_;
  const text::Tokenizer& tokenizer_;
  Judge judge_;
};

// Means over samples. A tally of several rollouts gives the figures of all.
class RolloutTally {
 public:
  explicit RolloutTally(const std::vector<std::string>& reward_names);

  void count(const std::string& name, double sum, double count = 1);
  void count(const Rollout& rollout);
  void add(const RolloutTally& other);
  train::Metrics metrics() const;

 private:
  struct Mean {
    double sum = 0;
    double count = 0;
  };

  std::vector<std::string> reward_names_;
  config::Named<Mean> means_;
};

}  // namespace hone::tasks
