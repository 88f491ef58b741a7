#pragma once

#include "hone/data/questions.h"
#include "hone/tasks/rewards/judge.h"
#include "hone/tasks/scores/choices.h"
#include "hone/train/task.h"

namespace hone::tasks {

// eval.metrics: the model answers the held-out rows, and each answer is scored.
class Scorer {
 public:
  // `taken` are the task's own figures, whose names no score may have.
  Scorer(const train::TaskSetup& setup, const train::Metrics& taken);

  // Adds each score's mean and interval, and the answers. All ranks call it together.
  void add_to(train::Evaluation& evaluation, const train::ModelRunner& runner);
  // Of the answers that it has, which for a blank one are none.
  void add_means(train::Evaluation& evaluation) const;

  // What answering holds beside the model, in bytes.
  static int64_t memory(const config::Config& config, const model::Model& model);

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
  struct Row {
    std::string set;
    data::Question question;
    std::optional<Choices> choices;  // Such a row is not answered in words.

    const Json* reply() const { return question.reply.is_null() ? nullptr : &question.reply; }
  };

  void add_row(Row row, const model::Architecture& architecture);
  // Each gives {answer, ending, scores} for each of the rows.
  std::vector<Json> answer(const train::ModelRunner& runner, std::span<const Row* const> rows);
  std::vector<Json> answer_here(const train::ModelRunner& runner, std::span<const Row* const> rows);
  std::vector<Json> choose(const train::ModelRunner& runner,
                           std::span<const Row* const> rows) const;

  const config::Config& config_;
  const text::Tokenizer& tokenizer_;
  Judge judge_;
  const config::Reward* choice_ = nullptr;
  config::Names names_;  // The judge's, and then `choice`.
  std::vector<Row> rows_;
};

}  // namespace hone::tasks
