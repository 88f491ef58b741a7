#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace hone::data {

inline constexpr int32_t kUnscored = -100;

// One row as the model sees it.
struct Example {
  std::vector<int32_t> tokens;

  // One per token, unshifted as in transformers: the output at token i - 1 should be labels[i].
  // The first is always kUnscored.
  std::vector<int32_t> labels;

  // Where a further document starts, ascending and never 0. Attention does not cross a border.
  std::vector<int32_t> borders;

  // For a prompt to be answered: the rest of it, which Prompt::of() reads. Under
  // Settings::keeps_rows: a line of JSON, [columns, origin], for each row that starts here.
  std::string row;

  // Of a labelled row: the number of its class, or under KTO 1 for a good answer and 0 for a bad.
  int32_t label = kUnscored;

  // Of a pair for a reward model: the lead that its chosen answer's score is to have.
  float margin = 0;

  int64_t size() const { return static_cast<int64_t>(tokens.size()); }
  int64_t scored_count() const {
    return std::ranges::count_if(labels, [](int32_t id) { return id != kUnscored; });
  }
  bool operator==(const Example&) const = default;
};

// One document in which every token but the first is a target.
inline Example fully_scored(const std::vector<int32_t>& tokens) {
  Example example{tokens, tokens};
  if (!tokens.empty()) example.labels.front() = kUnscored;
  return example;
}

}  // namespace hone::data
