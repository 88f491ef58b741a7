#pragma once

#include <optional>
#include <string>

#include "hone/base/json.h"
#include "hone/config/values.h"

namespace hone::launch {

enum class State { kQueued, kStarting, kRunning, kSucceeded, kFailed, kCancelled };
inline config::Names names_of(State /*tag*/) {
  return {"queued", "starting", "running", "succeeded", "failed", "cancelled"};
}

struct Status {
  std::string name;
  State state = State::kQueued;
  std::string reason;  // Why it waits, or how it ended.
  int64_t hosts = 1;
  int64_t restarts = 0;  // Of every kind, counted against the limit or not.
  std::optional<int> exit_status;
  std::string submitted;

  bool has_ended() const { return state >= State::kSucceeded; }
  std::string summary() const {
    return config::name_of(state) + (reason.empty() ? "" : ": ") + reason;
  }
};

Json json_of(const Status& status);
Status status_from(const Json& json);

}  // namespace hone::launch
