#pragma once

#include "hone/tasks/rewards/cell_values.h"
#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

struct Verdict {
  std::vector<Score> parts;  // One for each of the judge's names, unweighted.
  Score total;               // The weighted sum of those that apply.
};

// All of a task's rewards, or all of eval.metrics that score a text.
class Judge {
 public:
  explicit Judge(const RewardSetup& setup);

  // Adds what the environment gives in Sample::outcome, with a weight of 1.
  void add_environment();

  // Distinct.
  std::vector<std::string> names() const;
  double full_marks() const;
  // As Task::reward_files().
  Json files();

  // Each set whose prompts will be scored, before the first is.
  void look_at(const data::Dataset& prompts);
  void look_at(const data::Prompt& prompt) { cells_.look_at(prompt); }
  // Its row, as Python gets it.
  Json row_of(const data::Prompt& prompt) const { return cells_.with_values(prompt).columns; }
  // Scores a made-up answer, so that a fault is an InputError before the model is loaded.
  // With `only_right_answer`, it tries the rules that compare with one, which are quick.
  void try_on(const data::Prompt& prompt, const text::Tokenizer& tokenizer,
              const Json* reply = nullptr, bool only_right_answer = false);
  void try_on(const Sample& sample, bool only_right_answer = false);
  // Every process calls this before score(), each with its own samples.
  void run_models(const train::ModelRunner& runner, std::span<const Sample> samples);
  // A fault is a TaskError that names the reward and the sample.
  std::vector<Verdict> score(std::span<const Sample> samples, int64_t step);

 private:
  struct Entry {
    std::unique_ptr<Reward> reward;
    double weight;
    bool takes_values;  // A built-in rule compares a cell as it is written.
    bool needs_right_answer;
  };

  CellValues cells_;
  bool has_environment_;
  std::vector<Entry> entries_;
  std::vector<Reward*> firsts_;  // Of each entry of the list, whose functions share their files.
};

}  // namespace hone::tasks
