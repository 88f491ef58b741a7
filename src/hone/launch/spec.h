#pragma once

#include <optional>
#include <string>

#include "hone/config/config.h"
#include "hone/config/node.h"
#include "hone/launch/machines.h"
#include "hone/launch/process.h"

namespace hone::launch {

inline constexpr int kBadInputStatus = 2;
inline constexpr int kStoppedStatus = 75;
// The hosts of a training run prove to each other that they have the same.
inline constexpr const char* kRunSecret = "HONE_RUN_SECRET";

// The `job` section with its back end decided. It is all that the verbs but `submit` need.
struct Place {
  config::Job keys;
  config::Node source;  // As written, for messages.

  // Refuses keys that the back end has no use for.
  explicit Place(config::Node section);

  config::Backend backend() const { return *keys.backend; }
  config::Kubernetes kubernetes() const { return keys.kubernetes.value_or(config::Kubernetes{}); }
  // Throws the InputError "file:line: job.key: problem".
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;
};

// One job, checked as far as it can be without asking a cluster.
struct JobSpec : Place {
  std::string name;
  std::optional<config::Config> training;  // Unless it runs `keys.command`.
  Machine machine;
  int64_t slices = 1;  // Above 1 only for TPUs.
  int64_t hosts = 1;   // In each slice.
  int64_t gpus = 0;
  int64_t memory = 0;      // Bytes; 0 asks for no amount.
  int64_t grace = 0;       // Seconds.
  int64_t time_limit = 0;  // Seconds; 0 is none.

  JobSpec(Place place, std::string job_name, std::optional<config::Config> config);

  int64_t seconds_in(std::string_view key, const std::string& text) const;
  // Whether a failure with this exit status may use up a restart.
  bool may_retry(int status) const;
  // The user's variables, for a job that inherits this process's environment.
  Variables inheriting_env() const;
  // What such a job gets besides, and no script or record may show: the keys in the config's URLs,
  // and the variables of .env that its commands name.
  Variables private_env() const;
};

// Names become folders, labels and arguments, so every verb checks them.
std::optional<std::string> name_problem(const std::string& name);

// The running `hone`.
std::string own_program();

}  // namespace hone::launch
