#pragma once

#include "hone/train/task.h"

namespace hone::tasks {

// For a second model that reads the run's tokens: an InputError that starts with `key`, unless each
// id that the data can hold means the same to both.
void check_same_tokens(const train::TaskSetup& setup, std::string_view key,
                       const std::string& source, const model::Architecture& other,
                       bool may_have_tokenizer = true);

}  // namespace hone::tasks
