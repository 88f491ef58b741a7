#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/spec.h"

namespace hone::launch {

// One Cloud TPU, through `gcloud compute tpus`.
struct TpuNode {
  std::string name;
  std::string zone;
  std::string project;     // May be empty in a dry run.
  std::string mark;        // A label's value, which tells the TPU that we made from a namesake.
  bool is_queued = false;  // It belongs to a queued resource of the same name.

  Arguments create(const JobSpec& job) const;
  Arguments copy(const fs::path& folder) const;
  Arguments run(const std::string& command) const;  // On all workers.
  Arguments deletion() const;

  // Nothing if there is no TPU of this name; an Error if that cannot be told. A queued resource
  // without its TPU has the state QUEUED, FAILED, PREEMPTED or DELETED, and maybe a `problem`.
  std::optional<Json> describe() const;
  bool is_ours(const Json& description) const;
  // Deletes the TPU if it is ours, trying hard. Throws an Error if it may still be there.
  void remove() const;

 private:
  Arguments gcloud(const Arguments& words, const char* group = "tpu-vm") const;
  std::optional<Json> describe_in(const char* group) const;
};

}  // namespace hone::launch
