#pragma once

#include "hone/train/checkpoint_writer.h"
#include "hone/train/optim/schedule.h"
#include "hone/train/progress.h"
#include "hone/train/task.h"

namespace hone::train {

// The steps of a run, from where it stands to its end.
class Loop {
 public:
  struct Parts {
    Run& run;
    Task& task;
    const std::vector<NamedCallback>& callbacks;
    Schedule schedule;
    ModelRunner runner;
    Progress progress;
    bool saves_in_background = true;
    RunFolder* folder = nullptr;  // The leader's.
  };

  explicit Loop(Parts parts);

  // Ends with a checkpoint of the last step. After a signal it saves and throws Interrupted.
  void run();

  // For a caller that takes the steps itself: begin(), then for each step add_gradients() once or
  // more and apply_gradients(), and at last end().
  using MakeStep = std::function<Step(int64_t step, const ModelRunner&)>;
  void begin();
  // The step logs the sum of each metric over these calls. If one fails, all of them are undone.
  Metrics add_gradients(const MakeStep& make_step);
  // The rest of the step: the update, the callbacks, and an evaluation or checkpoint that is due.
  Metrics apply_gradients();
  // Of the last whole step.
  // It returns once a bucket has it too.
  void save_now();
  // Saves, and is true if the run has come to its end.
  bool end();

  const Run& state() const { return run_; }
  const ModelRunner& runner() const { return runner_; }
  Task& task() const { return task_; }

 private:
  void step();
  void begin_step();
  void prepare_next_step();
  TakenStep take_micro_batches(int64_t step, const MakeStep& make_step, ops::Readback& readback);
  // `report` gives the task's figures, from the same read of the device as the trainer's own.
  Metrics complete_step(const std::function<Metrics()>& report, ops::Readback& readback,
                        const Stopwatch& watch);
  Metrics update(const std::function<Metrics()>& report, ops::Readback& readback);
  bool has_overflowed(double norm);
  void between_steps();
  void synchronize();
  void together(const std::function<void()>& work) const;
  Metrics evaluation();
  void evaluate_before_training();
  void evaluate(Metrics& metrics);
  void raise_failure();
  void save(bool in_background);
  void write_checkpoint(bool in_background);

  template <class Hook, class... Arguments>
  void call(Hook hook, Arguments&... arguments) {
    for (const NamedCallback& named : callbacks_) (*named.callback.*hook)(run_, arguments...);
  }

  Run& run_;
  Task& task_;
  const std::vector<NamedCallback>& callbacks_;
  Schedule schedule_;
  ModelRunner runner_;
  Progress progress_;
  bool saves_in_background_;
  int64_t saved_step_;
  int64_t finished_step_;
  // As all processes have agreed.
  bool is_stopped_ = false;
  bool is_save_due_ = false;
  std::optional<ReadyStep> next_step_;
  // By add_gradients(), since the last step.
  std::optional<Metrics> added_;
  double added_flops_ = 0;
  Stopwatch since_step_;
  CheckpointWriter writer_;
};

}  // namespace hone::train
