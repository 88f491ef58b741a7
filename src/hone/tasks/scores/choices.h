#pragma once

#include "hone/data/prompts.h"
#include "hone/train/runner.h"

// Multiple-choice rows, which are scored by likelihood and not by what the model writes.
namespace hone::tasks {

struct Choices {
  // Nothing if the row has no `choices`. Errors are without a location.
  static std::optional<Choices> of(const data::Prompt& prompt, const config::Reward& keys,
                                   const text::Tokenizer& tokenizer);

  config::Names texts;
  std::vector<data::Example> examples;  // The prompt and each text, which is scored.
  size_t right = 0;
};

// For each row, the choice whose tokens have the highest sum of log-probabilities. All ranks call
// it together.
std::vector<size_t> likeliest_choices(const train::ModelRunner& runner,
                                      std::span<const Choices* const> rows);

}  // namespace hone::tasks
