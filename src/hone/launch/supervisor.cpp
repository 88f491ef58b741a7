#include "hone/launch/supervisor.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/base/signals.h"
#include "hone/launch/log_files.h"
#include "hone/launch/quantities.h"

namespace hone::launch {
namespace {

fs::path life_lock(const Record& record) { return record.folder() / "lock"; }

bool is_supervised(const Record& record) { return !File(life_lock(record)).try_lock(); }

// Whoever reads the submitter's output would otherwise wait for the job to end.
void leave_terminal(const fs::path& notes) {
  for (const int descriptor : os::open_descriptors()) {
    if (fcntl(descriptor, F_GETFD) == 0) close(descriptor);  // Ours all close on exec.
  }
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(open(notes.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666), STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
}

[[noreturn]] void supervise_and_exit(const JobSpec& job, const Record& record,
                                     const std::function<Status(Supervisor&)>& supervise) {
  try {
    leave_terminal(record.notes());
    const StopSignals signals;
    Supervisor supervisor(job, record);
    try {
      record.set_status(supervise(supervisor));
    } catch (const std::exception& error) {
      supervisor.report(State::kFailed, error.what());
    }
  } catch (...) {
    _exit(1);  // The record cannot be written; readers will find the lock free.
  }
  _exit(0);
}

}  // namespace

Supervisor::Supervisor(const JobSpec& job, const Record& record)
    : job_(job), record_(record), status_(record.status()) {}

void Supervisor::report(State state, std::string reason) {
  if (state == status_.state && reason == status_.reason) return;
  status_.state = state;
  status_.reason = std::move(reason);
  log::info("{} {}", utc_now(), status_.summary());
  record_.set_status(status_);
}

bool Supervisor::is_cancelled() const {
  return StopSignals::received() || fs::exists(record_.cancel_request());
}

bool Supervisor::is_overdue(const Stopwatch& attempt) const {
  return job_.time_limit > 0 && attempt.seconds() >= static_cast<double>(job_.time_limit);
}

Status Supervisor::retry(const std::function<int()>& attempt) {
  constexpr double kLongestPause = 60;
  const auto ended = [&](State state, std::string reason = "") {
    Status last = status_;
    last.state = state;
    last.reason = std::move(reason);
    return last;
  };
  double pause = 0;
  for (int64_t failures = 0; !is_cancelled();) {
    const Stopwatch watch;
    const int code = attempt();
    status_.exit_status = code;
    if (is_cancelled()) break;
    if (code == 0) return ended(State::kSucceeded);
    const std::string cause = fmt::format("exit status {}", code);
    if (code != kStoppedStatus) {
      if (!job_.may_retry(code)) return ended(State::kFailed, cause + ", which is not retried");
      if (++failures > job_.keys.restarts)
        return ended(State::kFailed, cause + "; no restart left");
    }
    ++status_.restarts;
    status_.exit_status.reset();
    report(State::kStarting, "restarting after " + cause);
    // What ends at once, again and again, must not spin.
    pause = watch.seconds() > kLongestPause ? 0 : std::clamp(2 * pause, 0.25, kLongestPause);
    for (const Stopwatch rest; rest.seconds() < pause && !is_cancelled();) sleep_for(0.05);
  }
  return ended(State::kCancelled);
}

void SupervisedLauncher::check(const JobSpec& job) {
  if (!Record(backend_, job.name).exists()) return;
  if (const Status old = status(job.name); !old.has_ended()) refuse_name_in_use(job, old.state);
}

void SupervisedLauncher::detach(const JobSpec& job, const Json& where, const Json& facts,
                                const std::function<Status(Supervisor&)>& supervise) {
  const Record record(backend_, job.name);
  std::optional<File> life;
  {
    const File all = Record::lock_all(backend_);
    SupervisedLauncher::check(job);
    make_folders(record.folder());
    life.emplace(life_lock(record));
    life->lock();
    record.create(job, where, facts);
  }
  std::fflush(nullptr);
  // The supervisor inherits the environment, so no token goes to disk. The process between them
  // ends once it has left this session, and only then may the terminal close.
  const pid_t between = fork();
  if (between == 0) {
    setsid();
    const pid_t supervisor = fork();
    if (supervisor == 0) supervise_and_exit(job, record, supervise);
    _exit(supervisor < 0 ? 1 : 0);
  }
  int status = 0;
  if (between < 0 || (waitpid(between, &status, 0) > 0 && status != 0)) {
    throw Error("cannot start a process for {}; too many are running", job.name);
  }
}

std::vector<Status> SupervisedLauncher::list() {
  std::vector<Status> jobs;
  for (const Record& record : Record::all(backend_)) jobs.push_back(status(record.name()));
  return jobs;
}

Status SupervisedLauncher::status(const std::string& name) {
  const Record record = Record::of(backend_, name);
  Status status = record.status();
  if (status.has_ended() || is_supervised(record)) return status;
  status = record.status();  // It may have ended meanwhile.
  if (status.has_ended()) return status;
  status.state = State::kFailed;
  status.reason =
      "its supervisor was killed, or this machine restarted; " + advice_when_lost(record);
  return status;
}

void SupervisedLauncher::print_logs(const std::string& name, LogOptions options) {
  print_log_files(*this, Record::of(backend_, name), options);
}

Status SupervisedLauncher::cancel(const std::string& name) {
  // A file rather than a signal: a recorded process id may be another's by now.
  const Record record = Record::of(backend_, name);
  if (!status(name).has_ended()) write_file_atomically(record.cancel_request(), "");
  return wait_for_end(*this, name, std::nullopt);
}

}  // namespace hone::launch
