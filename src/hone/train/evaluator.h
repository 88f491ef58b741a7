#pragma once

#include <optional>
#include <span>

#include "hone/train/task.h"

// Scores saved models on a config's evaluation sets.
namespace hone::train {

struct ModelScores {
  std::string source;
  std::optional<int64_t> step;  // If it is a checkpoint.
  Evaluation evaluation;
};

// The config of a run's folder. Files that it names are looked for from where the run was started,
// as far as the folder's own place tells.
config::Config config_of_folder(const std::string& folder, std::span<const std::string> overrides);

// The folders that the globs match, where `base` is the model before training. With no glob, the
// run's checkpoints, oldest first, and under eval.metrics also `base` and the best model. A config
// without an evaluation set is an InputError.
std::vector<std::string> select_models(const config::Config& config,
                                       std::span<const std::string> patterns);

// Skips a damaged checkpoint with a warning, unless all are.
std::vector<ModelScores> evaluate_models(const config::Config& config,
                                         std::span<const std::string> sources,
                                         const TaskFactory& make_task);

// What `hone eval --json` prints: a row for each model and set.
Json table_of(std::span<const ModelScores> scores);

}  // namespace hone::train
