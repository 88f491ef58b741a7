#pragma once

#include <functional>
#include <future>

#include "hone/base/stopwatch.h"
#include "hone/config/checkpoint.h"
#include "hone/formats/checkpoint.h"
#include "hone/hub/runs.h"
#include "hone/train/run.h"

namespace hone::train {

// Decides when a checkpoint is due, writes and uploads it, and only then removes the old ones.
class CheckpointWriter {
 public:
  // `publish` follows each write, on the same thread.
  CheckpointWriter(config::Checkpoint config, hub::RunLayout run,
                   std::function<void()> publish = {})
      : config_(std::move(config)), run_(std::move(run)), publish_(std::move(publish)) {}

  bool is_due(int64_t step) const;

  void write(const formats::Checkpoint& checkpoint, int64_t step);
  // Holds the caller up only to copy the tensors, and for a write that is still under way.
  void write_in_background(formats::Checkpoint checkpoint, int64_t step);

  // The same two for a run on a mesh, whose processes all call it with their pieces.
  void write_together(const Run& run, formats::Checkpoint pieces, bool in_background);

  // Both throw what a write in the background threw.
  void poll();
  void wait();

 private:
  void write_and_rotate(const formats::Checkpoint& checkpoint, int64_t step) const;
  void explain_failure(int64_t step, const std::function<void()>& write) const;
  void publish_and_rotate(int64_t step) const;

  config::Checkpoint config_;
  hub::RunLayout run_;
  std::function<void()> publish_;
  Stopwatch since_last_;
  std::future<void> pending_;  // Destroying it waits, so an error elsewhere loses no checkpoint.
};

}  // namespace hone::train
