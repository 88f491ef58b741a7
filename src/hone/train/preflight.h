#pragma once

#include "hone/train/run_store.h"
#include "hone/train/task.h"

namespace hone::train {

// All that a run reads and checks before it loads any weights: its config, its tokenizer, the
// model's shapes, and the task with its data.
class Preflight {
 public:
  // On a resume, `config` gets the run's values in place of defaults. The arguments outlive it.
  Preflight(config::Config& config, RunStore& store, const plan::Budget& budget,
            const parallel::Mesh& mesh, const ops::Backend& backend, const TaskFactory& make_task);

  const text::Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  const TaskSetup& setup() const { return setup_; }
  Task& task() const { return *task_; }
  Progress& progress() { return progress_; }

  // Without the task's own memory.
  plan::Workload workload() const;
  // The checkpoint's, or the one that the run starts from.
  model::Model load_model(formats::Content content) const;

 private:
  // On XLA, where the devices have memory of their own.
  void check_devices(const plan::Budget& budget) const;

  const config::Config& config_;
  RunStore& store_;
  config::Config pinned_;  // The config, but for sources that have moved on; see pin_sources().
  std::optional<text::Tokenizer> tokenizer_;
  model::Model shapes_;
  TaskSetup setup_;
  std::unique_ptr<Task> task_;
  Progress progress_;
};

}  // namespace hone::train
