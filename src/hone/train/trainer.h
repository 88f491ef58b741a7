#pragma once

#include "hone/config/config.h"
#include "hone/train/callback.h"
#include "hone/train/task.h"

namespace hone::train {

// Runs a config, whatever its task: each section of the YAML is a member of config::Config.
class Trainer {
 public:
  Trainer(config::Config config, TaskFactory make_task);

  // Called after those that the config lists. Checkpoints keep its state under `name`.
  void add_callback(std::string name, std::unique_ptr<Callback> callback);

  // Trains into `output_dir`, from its newest whole checkpoint if it has one, and writes final/.
  // A finished run is left as it is. Throws InputError before anything is written, Interrupted
  // once a signal has saved the run, and Error for a failure on the way.
  //
  // With a mesh it forks this host's processes, so call it before any other thread has started.
  // The callbacks then run in those, and the caller's own stay as they were.
  void fit();

  // Over all hosts. With one, fit() does not fork.
  int processes() const;

 private:
  config::Config config_;
  TaskFactory make_task_;
  std::vector<NamedCallback> callbacks_;
};

}  // namespace hone::train
