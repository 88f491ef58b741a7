#pragma once

#include "hone/config/reinforcement.h"
#include "hone/data/batching.h"
#include "hone/tasks/rl/rollout.h"
#include "hone/train/callback.h"

namespace hone::tasks {

// What the steps on one rollout learn from. A checkpoint between two of them holds it.
struct Experience {
  struct Entry {
    std::vector<int32_t> prompt, tokens, labels;  // As in Episode.
    double advantage = 0;                         // Under PPO, the mean of its tokens'.
    bool is_masked = false;
    // The rest have a value for each sampled token: first its log-probabilities.
    std::vector<double> old, reference;
    std::vector<double> values, advantages, returns;  // Under PPO.

    int64_t sampled() const {
      return std::ssize(labels) - std::ranges::count(labels, data::kUnscored);
    }
  };
  using Figure = std::vector<double> Entry::*;

  std::vector<Entry> entries;  // By prompt, then by sample.
  train::Metrics metrics;      // Of the rollout.

  Experience() = default;
  Experience(const Rollout& rollout, Means means);

  int64_t unmasked_tokens() const;
  int64_t all_tokens(int64_t group_size) const;
  // An entry has nothing scored if it is masked, or if it `needs_advantage` and has none.
  std::vector<data::Group> groups(int64_t group_size, bool needs_advantage = false) const;
  // [predictions] of fp64.
  Tensor upload(const ops::Batch& batch, Figure figure) const;

  // A collective, after which every process has the log-probabilities that any has filled in.
  void share(const parallel::Mesh& mesh);

  void save(train::CallbackState& state) const;
  static Experience load(const train::CallbackState& state);
};

// kl_estimate(), on the host.
std::vector<double> kl_of_tokens(const config::Reinforcement& keys, std::span<const double> policy,
                                 std::span<const double> reference);

}  // namespace hone::tasks
