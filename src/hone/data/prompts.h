#pragma once

#include <functional>

#include "hone/base/json.h"
#include "hone/base/random.h"
#include "hone/data/content.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"
#include "hone/data/source.h"

// Rows that a model is to answer.
namespace hone::data {

// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Prompt {
  std::vector<int32_t> tokens;
  Json text;           // As the row has it: a string, or a list of messages.
  Json messages;       // The chat that was rendered; null for plain text.
  Json columns;        // The whole row.
  std::string origin;  // "train.jsonl:12"
  Json tools;          // Those that the chat offers, if any.

  static Prompt of(const Example& example);
};

// What a row asks: a Chat, or a Pair without a completion. The assistant's last turns in a column
// of whole chats are the answer, and are left out. In a prompt, such a turn is the answer's start.
Content read_question(const Json& row, const Settings& settings);

// A prompt without a chat template.
std::vector<int32_t> encode_plain_prompt(const std::string& prompt, const Settings& settings);

// `variables` go to the chat template. Errors are without a location.
Prompt read_prompt(Json row, const Settings& settings, const Json* variables = nullptr);

// Each row of a file, a folder or a glob, and each line of a text file.
void read_prompts(const std::string& source, const Settings& settings,
                  const std::function<void(Prompt)>& take, const Json* variables = nullptr);

// Drops the prompts that leave no room within a max_length that the user set, and says so.
Dataset load_prompts(const Files& source, const Settings& settings);

// Random ids that fill half of max_length. Each row has a number as its `answer`.
Dataset synthetic_prompts(const Settings& settings, const Random& random);

}  // namespace hone::data
