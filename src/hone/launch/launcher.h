#pragma once

#include <memory>

#include "hone/base/error.h"
#include "hone/launch/spec.h"
#include "hone/launch/status.h"

namespace hone::launch {

class NoSuchJob : public InputError {
 public:
  using InputError::InputError;
};

struct LogOptions {
  bool follow = false;
  bool main_only = false;
  bool json = false;
};

// A line of a job's output. `source` leads it if the job has several hosts.
void print_log_line(std::string_view source, std::string_view line, int64_t hosts,
                    LogOptions options);

// The verbs, on one back end. A name that it does not know is a NoSuchJob.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // What submit() would send. It asks nobody, and refuses whatever can be refused without asking.
  virtual std::string render(const JobSpec& job) = 0;
  // Asks whether the job would be taken. Every job of a sweep is checked before the first is sent.
  virtual void check(const JobSpec& job) = 0;
  virtual void submit(const JobSpec& job) = 0;

  virtual std::vector<Status> list() = 0;
  virtual Status status(const std::string& name) = 0;
  virtual void print_logs(const std::string& name, LogOptions options) = 0;
  // Returns once the job has stopped.
  virtual Status cancel(const std::string& name) = 0;
};

std::unique_ptr<Launcher> make_launcher(const Place& place);

std::unique_ptr<Launcher> make_local_launcher();
std::unique_ptr<Launcher> make_kubernetes_launcher(const Place& place);
std::unique_ptr<Launcher> make_slurm_launcher();
std::unique_ptr<Launcher> make_tpu_vm_launcher();

// Reports each change until the job has ended, or `seconds` have passed.
Status wait_for_end(Launcher& launcher, const std::string& name, std::optional<double> seconds);

}  // namespace hone::launch
