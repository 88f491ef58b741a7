#pragma once

#include "hone/data/batching.h"
#include "hone/tasks/grpo/rollout.h"
#include "hone/train/callback.h"

namespace hone::tasks {

// What the steps on one rollout learn from. A checkpoint between two of them holds it.
struct Experience {
  struct Entry {
    std::vector<int32_t> tokens;  // The answer's.
    double advantage = 0;
    bool is_masked = false;
    // The tokens' log-probabilities, which the rollout's first step fills in.
    std::vector<double> old;
    std::vector<double> reference;
  };

  std::vector<Entry> entries;  // By prompt, then by sample.
  train::Metrics metrics;      // Of the rollout.

  Experience() = default;
  Experience(const config::Grpo& keys, const Rollout& rollout,
             const std::vector<std::string>& reward_names);

  int64_t unmasked_tokens() const;
  // An entry that adds nothing to the gradient has nothing scored.
  std::vector<data::Group> groups(const config::Grpo& keys,
                                  std::span<const data::Example> prompts) const;

  // A collective, after which every process has the log-probabilities that any has filled in.
  void share(const parallel::Mesh& mesh);

  void save(train::CallbackState& state) const;
  static Experience load(const train::CallbackState& state);
};

}  // namespace hone::tasks
