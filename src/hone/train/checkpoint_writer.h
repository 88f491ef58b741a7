#pragma once

#include <functional>
#include <future>

#include "hone/base/stopwatch.h"
#include "hone/config/checkpoint.h"
#include "hone/formats/checkpoint.h"
#include "hone/hub/runs.h"
#include "hone/train/run.h"
#include "hone/train/run_folder.h"

namespace hone::train {

// Decides when a checkpoint is due, and writes it.
class CheckpointWriter {
 public:
  // Only the leader has a `folder`.
  CheckpointWriter(config::Checkpoint config, hub::RunLayout run, RunFolder* folder)
      : config_(std::move(config)), run_(std::move(run)), folder_(folder) {}

  bool is_due(int64_t step) const;

  void write(const formats::Checkpoint& checkpoint, int64_t step);
  // Holds the caller up only to copy the tensors, and for a write that is still under way.
  void write_in_background(formats::Checkpoint checkpoint, int64_t step);

  // The same two for a run on a mesh, whose processes all call it with their pieces.
  void write_together(const Run& run, formats::Checkpoint pieces, bool in_background);

  // They throw what a write or an upload in the background threw.
  void poll();
  void wait();
  void wait_for_uploads();

 private:
  void prepare();
  void write_alone(const formats::Checkpoint& checkpoint, int64_t step) const;
  void explain_failure(int64_t step, const std::function<void()>& write) const;

  config::Checkpoint config_;
  hub::RunLayout run_;
  RunFolder* folder_;
  Stopwatch since_last_;
  std::future<void> pending_;  // Destroying it waits, so an error elsewhere loses no checkpoint.
};

}  // namespace hone::train
