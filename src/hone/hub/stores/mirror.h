#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "hone/base/files.h"

namespace hone::hub {

// A run in a bucket, worked on in a folder of hone's cache. The bucket is the truth, but
// for a checkpoint or a final model that has yet to reach it.
class RunMirror {
 public:
  // Makes the folder equal the bucket's run, with only the newest checkpoint. What the last
  // process here could not upload goes first. An InputError if another process is writing to the
  // address, or it has files that are no run's under a run's names.
  explicit RunMirror(const std::string& address);
  RunMirror(const RunMirror&) = delete;
  RunMirror& operator=(const RunMirror&) = delete;
  ~RunMirror();

  const fs::path& folder() const;

  // Brings the newest checkpoint that is not here yet. False if there is none.
  bool pull_older_checkpoint();

  // Makes the bucket equal the folder, logs first, so that they cover every checkpoint there.
  // Then it removes all checkpoints but the newest `keep`, unless that is 0. Meanwhile files may
  // grow and checkpoints appear, but none may go. It is Unreachable in an outage, and an Error once
  // another writer has taken over.
  void push(int64_t keep);

  // The step of the newest whole checkpoint in the bucket, or 0.
  int64_t newest_step() const;
  // Removes from the folder the checkpoints that the bucket has.
  void drop_uploaded_checkpoints();

  // Removes a folder of the cache's `runs`, unless it is in use or has something never uploaded.
  static bool remove_if_uploaded(const fs::path& home);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hone::hub
