#pragma once

#include <functional>

#include "hone/base/json.h"
#include "hone/base/random.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"

// Rows that a model is to answer.
namespace hone::data {

// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Prompt {
  std::vector<int32_t> tokens;
  Json text;           // As the row has it: a string, or a list of messages.
  Json messages;       // The chat that was rendered; null for plain text.
  Json columns;        // The whole row.
  std::string origin;  // "train.jsonl:12"

  static Prompt of(const Example& example);
};

// Each row of a file, a folder or a glob, and each line of a text file. A chat's last turns are
// left out if they are the assistant's. `variables` go to the chat template.
void read_prompts(const std::string& source, const Settings& settings,
                  const std::function<void(Prompt)>& take, const Json* variables = nullptr);

// Drops the prompts that leave no room within max_length, and says so. The rows are held in memory.
Dataset load_prompts(const std::string& source, const Settings& settings);

// Random ids that fill half of max_length. Each row has a number as its `answer`.
Dataset synthetic_prompts(const Settings& settings, const Random& random);

}  // namespace hone::data
