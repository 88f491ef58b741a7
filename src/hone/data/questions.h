#pragma once

#include "hone/data/prompts.h"

// A run's held-out rows, as questions that the model answers.
namespace hone::data {

// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Question {
  Prompt prompt;
  Json reply;  // The message that the run would learn from the row; null if it has none.
};

// For each evaluation set, exactly the rows that the task evaluates on.
config::Named<std::vector<Question>> load_questions(const config::Config& config,
                                                    const text::Tokenizer& tokenizer,
                                                    ModelLimits limits, int threads);

}  // namespace hone::data
