#pragma once

#include <nlohmann/json.hpp>

#include <map>

#include "hone/base/json.h"

namespace hone::report {

// A run's answers to its held-out rows: before training, and at its latest evaluation.
class Answers {
 public:
  Answers() = default;
  explicit Answers(const fs::path& file);

  bool is_empty() const { return after_.empty(); }

  // {step, total, failures, scores: [{name, mean, low, high, base}],
  //  rows: [{row, prompt, right, before, after}]}, the worst rows first. Null without answers.
  Json summary() const;
  // On the rows that both have: [{name, rows, own, other, p}].
  Json compare(const Answers& other) const;

 private:
  // By set, prompt and right answer, and then by which of its copies it is.
  using Lines = std::map<std::pair<std::string, int>, Json>;

  static Json compare(const Lines& own, const Lines& other, const std::vector<std::string>& names);

  Lines before_, after_;
  std::vector<std::string> names_;
  int64_t step_ = 0;
};

}  // namespace hone::report
