#pragma once

#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

struct Verdict {
  std::vector<Score> parts;  // One for each of the judge's names, unweighted.
  Score total;               // The weighted sum of those that apply.
};

// All the rewards of a config.
class Judge {
 public:
  explicit Judge(const config::Config& config);

  // Distinct.
  std::vector<std::string> names() const;
  double full_marks() const;

  // Scores a made-up answer, so that a fault is an InputError before the model is loaded.
  void try_on(const data::Prompt& prompt, const text::Tokenizer& tokenizer);
  // A fault is a TaskError that names the reward and the sample.
  std::vector<Verdict> score(std::span<const Sample> samples, int64_t step);

 private:
  struct Entry {
    std::unique_ptr<Reward> reward;
    double weight;
  };

  std::vector<Entry> entries_;
};

}  // namespace hone::tasks
