#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/launcher.h"

// What this machine remembers of the jobs that were submitted from it: a folder for each, in
// ~/.local/state/hone/jobs/BACKEND/NAME.
namespace hone::launch {

class Record {
 public:
  Record(config::Backend backend, const std::string& name);

  // Refuses a name that was never submitted.
  static Record of(config::Backend backend, const std::string& name);
  // The oldest first.
  static std::vector<Record> all(config::Backend backend);
  // Held while a name is taken, so that only one job gets it and the queue has one order.
  static File lock_all(config::Backend backend);

  // Starts the folder anew, keeping the logs of the name's last job. `where` holds the keys of
  // `job` that lead back to this one, and `facts` is the back end's own.
  void create(const JobSpec& job, Json where, Json facts) const;

  bool exists() const;
  Json read() const;
  Status status() const;
  void set_status(const Status& status) const;

  const std::string& name() const { return name_; }
  const fs::path& folder() const { return folder_; }
  fs::path config_file() const { return folder_ / "config.yaml"; }
  // Holds a HOST.log for each host.
  fs::path logs() const { return folder_ / "logs"; }
  // What the launcher, rather than the job, had to say.
  fs::path notes() const { return logs() / "launcher.log"; }
  fs::path cancel_request() const { return folder_ / "cancel"; }

 private:
  config::Backend backend_;
  std::string name_;
  fs::path folder_;
};

// The `where` of the newest job of this name on any back end, if there was one.
std::optional<config::Node> recall_place(const std::string& name);

[[noreturn]] void refuse_name_in_use(const JobSpec& job, State state);

}  // namespace hone::launch
