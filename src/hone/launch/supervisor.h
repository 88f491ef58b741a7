#pragma once

#include <functional>

#include "hone/base/stopwatch.h"
#include "hone/launch/records.h"

// For back ends with no scheduler of their own: a detached process on this machine sees each job
// through, and holds a lock for as long as it lives. There is no daemon.
namespace hone::launch {

// The detached process's hold on its job.
class Supervisor {
 public:
  Supervisor(const JobSpec& job, const Record& record);

  const JobSpec& job() const { return job_; }
  const Record& record() const { return record_; }
  const Status& status() const { return status_; }

  void report(State state, std::string reason = "");
  bool is_cancelled() const;
  bool is_overdue(const Stopwatch& attempt) const;

  // Repeats `attempt`, which gives an exit status, for as long as the job's rules allow. Returns
  // the status to end with.
  Status retry(const std::function<int()>& attempt);

 private:
  const JobSpec& job_;
  const Record& record_;
  Status status_;
};

class SupervisedLauncher : public Launcher {
 public:
  explicit SupervisedLauncher(config::Backend backend) : backend_(backend) {}

  void check(const JobSpec& job) override;
  std::vector<Status> list() override;
  Status status(const std::string& name) override;
  void print_logs(const std::string& name, LogOptions options) override;
  Status cancel(const std::string& name) override;

 protected:
  // Records the job and returns while `supervise` runs on.
  void detach(const JobSpec& job, const Json& where, const Json& facts,
              const std::function<Status(Supervisor&)>& supervise);

  // What is left to say of a job whose supervisor was killed.
  virtual std::string advice_when_lost(const Record& record) const = 0;

 private:
  config::Backend backend_;
};

}  // namespace hone::launch
