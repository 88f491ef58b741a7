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
    Pass pass;
    Progress progress;
    bool saves_in_background = true;
    std::function<void()> publish;
  };

  explicit Loop(Parts parts);

  // Ends with a checkpoint of the last step. After a signal it saves and throws Interrupted.
  void run();

 private:
  void step();
  void together(const std::function<void()>& work) const;
  void confer();
  Metrics compute_gradients();
  void update(Metrics& metrics);
  bool unscale_gradients();
  double gradient_norm() const;
  double clip_gradients(double norm) const;
  void evaluate(Metrics& metrics);
  void save(bool in_background);
  void write_checkpoint(bool in_background);

  template <class Hook, class... Arguments>
  void call(Hook hook, Arguments&... arguments) {
    for (const auto& [name, callback] : callbacks_) (*callback.*hook)(run_, arguments...);
  }

  Run& run_;
  Task& task_;
  const std::vector<NamedCallback>& callbacks_;
  Schedule schedule_;
  Pass pass_;
  Progress progress_;
  bool saves_in_background_;
  int64_t saved_step_;
  int64_t finished_step_;
  // As all processes have agreed.
  bool is_stopped_ = false;
  bool is_save_due_ = false;
  CheckpointWriter writer_;
};

}  // namespace hone::train
