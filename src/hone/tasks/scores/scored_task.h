#pragma once

#include "hone/tasks/scores/scorer.h"
#include "hone/train/callback.h"

namespace hone::tasks {

// Any task, with eval.metrics added to its evaluations.
class ScoredTask final : public train::Task {
 public:
  ScoredTask(const train::TaskSetup& setup, std::unique_ptr<train::Task> task)
      : task_(std::move(task)), scorer_(setup, task_->blank_evaluation().overall) {}

  train::Evaluation evaluate(const train::ModelRunner& runner) override {
    train::Evaluation evaluation = task_->evaluate(runner);
    scorer_.add_to(evaluation, runner);
    return evaluation;
  }

  train::Evaluation blank_evaluation() const override {
    train::Evaluation evaluation = task_->blank_evaluation();
    scorer_.add_means(evaluation);
    return evaluation;
  }

  int64_t steps_per_epoch() const override { return task_->steps_per_epoch(); }
  int64_t longest_row() const override { return task_->longest_row(); }
  std::string fingerprint() const override { return task_->fingerprint(); }
  train::Step make_step(int64_t step, const train::ModelRunner& runner) override {
    return task_->make_step(step, runner);
  }
  bool knows_steps_ahead() const override { return task_->knows_steps_ahead(); }
  bool divides_rows() const override { return task_->divides_rows(); }
  std::string evaluation_fingerprint() const override { return task_->evaluation_fingerprint(); }
  Json reward_files() override { return task_->reward_files(); }
  Json tool_files() override { return task_->tool_files(); }
  void join(train::Run& run) override { task_->join(run); }
  int64_t memory(const model::Model& model) const override { return task_->memory(model); }
  std::unique_ptr<train::Callback> make_callback() override { return task_->make_callback(); }

 private:
  std::unique_ptr<train::Task> task_;
  Scorer scorer_;
};

}  // namespace hone::tasks
