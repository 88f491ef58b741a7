#include <csignal>
#include <map>
#include <random>

#include "hone/base/crypto.h"
#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/launch/quantities.h"
#include "hone/launch/shell.h"
#include "hone/launch/supervisor.h"
#include "hone/launch/tpu_vm/node.h"
#include "hone/launch/tpu_vm/scripts.h"

namespace hone::launch {
namespace {

constexpr config::Backend kTpuVm = config::Backend::kTpuVm;
constexpr int kGcloudFailed = 1;
constexpr int kLostConnection = 255;
constexpr int kMostTries = 10;  // At what fails although Google can be reached.

TpuNode node_for(const JobSpec& job) {
  const Machine& machine = job.machine;
  if (!machine.is_tpu()) job.refuse("machine", "name the TPU to create, such as v6e-8");
  if (machine.runtime.empty()) {
    job.refuse("machine", machine.name + " exists only on GKE; use the kubernetes back end");
  }
  if (!machine.is_usual_topology && machine.generation != "v4") {
    job.refuse("machine", fmt::format("gcloud makes {0} slices only in their usual shape; ask for "
                                      "{1}, with no topology",
                                      machine.generation, machine.name));
  }
  if (!job.keys.location) job.refuse("location", "missing; name the TPU's zone with --zone");
  return {job.name, *job.keys.location, job.keys.project.value_or(""), "new",
          job.keys.tpu_vm && job.keys.tpu_vm->queued};
}

TpuNode node_of(const Record& record) {
  const Json facts = record.read();
  const Json& where = facts.at("where");
  return {record.name(), where.at("location"), where.at("project"), facts.at("mark"),
          facts.value("queued", false)};
}

// Fixed at the start: were gcloud's default changed later, the TPU would seem gone and bill on.
std::string project_of(const JobSpec& job) {
  if (job.keys.project) return *job.keys.project;
  std::string project(trim(run_program({"gcloud", "config", "get", "project"}).output));
  if (project.empty()) job.refuse("project", "missing, and gcloud has no default; give --project");
  return project;
}

std::string worker_command(std::string_view words) {
  return fmt::format("bash {}/worker.sh {}", kWorkerFolder, words);
}

// Sorts one stage's output into a log for each worker. gcloud's own --output-directory fails.
class WorkerLogs {
 public:
  explicit WorkerLogs(fs::path folder) : folder_(std::move(folder)) {}

  // Whether there was anything to take.
  bool take(Child& ssh) {
    const Arguments lines = ssh.new_lines().value_or(Arguments{});
    for (const std::string& line : lines) {
      const config::Names parts = config::split(line, ":");
      if (parts.size() == 3 && (parts[1] == "joined" || parts[1] == "ended")) {
        has_begun_ = true;
        has_failed_ |= parts[1] == "ended" && parts[2] != "0";
        continue;
      }
      const auto number = parts.size() > 2 ? parse_count(parts[1]) : std::nullopt;
      if (!number) {
        log::info("{}", line);
        continue;
      }
      const int64_t worker = parse_count(parts[0]).value_or(0);
      if (*number <= last_lines_[parts[0]]) continue;  // A new connection starts over.
      last_lines_[parts[0]] = *number;
      File(folder_ / fmt::format("{}.log", worker), File::Mode::kAppend)
          .write(line.substr(parts[0].size() + parts[1].size() + 2) + "\n");
    }
    return !lines.empty();
  }

  bool has_begun() const { return has_begun_; }
  // Whether a worker has said so itself.
  bool has_failed() const { return has_failed_; }

 private:
  fs::path folder_;
  bool has_begun_ = false;
  bool has_failed_ = false;
  std::map<std::string, int64_t> last_lines_;
};

// The life of one job's TPU, in its supervisor.
class Rental {
 public:
  explicit Rental(Supervisor& supervisor)
      : supervisor_(supervisor), job_(supervisor.job()), node_(node_of(supervisor.record())) {}

  Status run() {
    // This machine's shutdown is no cancellation: the job runs on, and `status` says so.
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_DFL);
    Status outcome;
    try {
      outcome = supervisor_.retry([this] { return attempt(); });
    } catch (const std::exception& error) {
      outcome = supervisor_.status();
      outcome.state = supervisor_.is_cancelled() ? State::kCancelled : State::kFailed;
      outcome.reason = error.what();
    }
    try {
      if (!supervisor_.is_cancelled()) describe_when_online();
      supervisor_.report(State::kRunning, "deleting the TPU");
    } catch (const Error& error) {
      log::warn("{}", error.what());  // A full disk must not leave the TPU running.
    }
    node_.remove();
    return outcome;
  }

 private:
  int attempt() {
    if (!is_ready_) prepare();
    int status = 0;
    if (!is_ready_ && job_.keys.setup) status = run_stage("setup", State::kStarting, "setting up");
    is_ready_ = status == 0;
    if (is_ready_) status = run_stage("run", State::kRunning, "");
    if (status == 0 || supervisor_.is_cancelled() || !is_taken_away()) return status;
    supervisor_.report(State::kStarting, "the TPU was pre-empted; replacing it");
    node_.remove();
    is_ready_ = exists_ = false;
    return kStoppedStatus;
  }

  // A cancellation waits for these: stopping gcloud would not stop the creation.
  void prepare() {
    if (exists_) return;
    supervisor_.report(State::kStarting, "creating the TPU");
    create();
    exists_ = true;
    if (node_.is_queued && !wait_in_queue()) return;
    const fs::path folder = supervisor_.record().folder() / kWorkerFolder;
    fs::remove_all(folder);
    make_folders(folder / "files");
    for (const auto& [name, content] : files_) {
      make_folders((folder / name).parent_path());
      write_file_atomically(folder / name, content);
    }
    if (job_.training) {
      File secret(folder / kSecretFile);
      fs::permissions(folder / kSecretFile, fs::perms::owner_read | fs::perms::owner_write);
      secret.write(new_secret());
    }
    for (int tries = 1;; ++tries) {
      const Finished answer = run_program(node_.copy(folder));
      if (answer.ok()) return;
      const bool is_worth_retrying = was_cut_off(answer, tries);
      if (is_taken_away()) return;
      if (!is_worth_retrying)
        throw Error("the job's files were not copied: {}", answer.complaint());
    }
  }

  void create() {
    for (int tries = 1;; ++tries) {
      const Finished answer = run_program(node_.create(job_));
      if (answer.ok()) return;
      if (!was_cut_off(answer, tries) && !has_waited_for_room(answer, tries))
        throw Error("the TPU was not created: {}", answer.complaint());
      // The request may have arrived all the same.
      std::optional<Json> description = describe_when_online();
      while (description && description->value("state", "") == "CREATING" && pause(tries++))
        description = describe_when_online();
      if (description && node_.is_ours(*description)) return;
    }
  }

  // False if the job is cancelled first.
  bool wait_in_queue() {
    supervisor_.report(State::kStarting, "the TPU is queued until its zone has room");
    for (int tries = 1;; ++tries) {
      const Json description = describe_when_online().value_or(Json{{"state", "DELETED"}});
      const std::string state = description.value("state", "");
      if (state == "FAILED")
        throw Error("the TPU was not created: {}", description.value("problem", ""));
      if (state == "DELETED") throw Error("the queued resource was deleted while the job waited");
      if (state != "QUEUED") return true;
      if (!pause(tries)) return false;
    }
  }

  // A spot TPU is taken away when its zone is full, which it then stays for a while.
  bool has_waited_for_room(const Finished& answer, int tries) const {
    const std::string complaint = lowercase(answer.errors);
    if (stages_ == 0 || (complaint.find("capacity") == std::string::npos &&
                         complaint.find("resource_exhausted") == std::string::npos))
      return false;
    supervisor_.report(State::kStarting, "waiting until the zone has room for the TPU again");
    return pause(tries);
  }

  // False if the job is cancelled meanwhile.
  bool pause(int tries) const {
    const double seconds = std::min(0.25 * tries, 30.0);
    for (const Stopwatch rest; rest.seconds() < seconds && !supervisor_.is_cancelled();)
      sleep_for(0.05);
    return !supervisor_.is_cancelled();
  }

  // The job needs nothing from this machine, so only a cancellation ends the wait.
  std::optional<Json> describe_when_online() {
    const Status before = supervisor_.status();
    for (int tries = 1;; ++tries) {
      try {
        std::optional<Json> description = node_.describe();
        supervisor_.report(before.state, before.reason);
        return description;
      } catch (const InputError&) {
        throw;
      } catch (const Error& error) {
        ++outages_;
        supervisor_.report(before.state, fmt::format("waiting to reach the TPU; {}", error.what()));
        if (!pause(tries)) throw;
      }
    }
  }

  // Whether gcloud failed for want of a connection. If so, it returns once there may be one again.
  bool was_cut_off(const Finished& answer, int tries) {
    const int64_t before = outages_;
    describe_when_online();
    if (outages_ > before) return true;
    const std::string complaint = lowercase(answer.errors);
    const auto says = [&](const char* word) { return complaint.find(word) != std::string::npos; };
    return (answer.status == kLostConnection || says("connect") || says("network")) &&
           tries < kMostTries && pause(tries);
  }

  int run_stage(const std::string& kind, State state, const std::string& reason) {
    if (supervisor_.is_cancelled()) return kStoppedStatus;
    const std::string stage = fmt::format("{}-{}", ++stages_, kind);
    supervisor_.report(state, reason);
    const Stopwatch watch;
    WorkerLogs logs(supervisor_.record().logs());
    std::optional<Child> ssh;
    std::optional<int> status;
    for (int tries = 0;;) {
      ssh.emplace(node_.run(worker_command(fmt::format("start {} {}.sh", stage, kind))),
                  Child::Options{});
      status = follow(*ssh, logs, watch, /*is_rejoining=*/tries > 0);
      if ((status != kLostConnection && status != kGcloudFailed) || logs.has_failed()) break;
      const int64_t outages = outages_;
      if (is_taken_away()) break;
      tries = outages_ > outages ? 1 : tries + 1;
      // A stage that has begun runs on without us. Workers that were never reached only cost money.
      if (tries >= kMostTries && !logs.has_begun()) break;
      status.reset();
      if ((tries >= kMostTries && supervisor_.is_overdue(watch)) || !pause(tries)) break;
    }
    if (status == 0) return 0;
    // Also after a failure: a worker that was out of reach may still be running.
    run_program(node_.run(worker_command(fmt::format("stop {} {}", stage, job_.grace))));
    for (const Stopwatch last_lines; last_lines.seconds() < 5;) {
      const bool has_ended = ssh->status().has_value();
      if (logs.take(*ssh)) continue;
      if (has_ended) break;
      sleep_for(0.1);
    }
    if (status || supervisor_.is_cancelled()) return status.value_or(kStoppedStatus);
    throw Error("stopped at its time limit of {}", *job_.keys.time_limit);
  }

  // The connection's exit status, or nothing if the job is cancelled or past its time limit first.
  std::optional<int> follow(Child& ssh, WorkerLogs& logs, const Stopwatch& stage,
                            bool is_rejoining) const {
    // The stage may have ended in time while there was no connection.
    const double least_seconds = is_rejoining ? 30 : 0;
    for (const Stopwatch watch; !ssh.status() && !supervisor_.is_cancelled();) {
      if (supervisor_.is_overdue(stage) && watch.seconds() >= least_seconds) break;
      if (!logs.take(ssh)) sleep_for(0.1);
    }
    const std::optional<int> status = ssh.status();
    while (status && logs.take(ssh)) continue;
    return status;
  }

  bool is_taken_away() {
    const auto description = describe_when_online();
    const std::string state = description ? description->value("state", "") : "DELETED";
    if (state == "DELETED") {
      if (job_.keys.spot) return true;
      throw Error("the TPU was deleted while the job ran");
    }
    return state == "PREEMPTED" || state == "TERMINATED";
  }

  Supervisor& supervisor_;
  const JobSpec& job_;
  TpuNode node_;
  config::Named<std::string> files_ = worker_files(job_);
  bool exists_ = false;
  bool is_ready_ = false;
  int stages_ = 0;
  int64_t outages_ = 0;
};

class TpuVmLauncher : public SupervisedLauncher {
 public:
  TpuVmLauncher() : SupervisedLauncher(kTpuVm) {}

  std::string render(const JobSpec& job) override {
    const TpuNode node = node_for(job);
    const fs::path folder = Record(kTpuVm, job.name).folder() / kWorkerFolder;
    std::string text;
    for (const auto& [name, content] : worker_files(job)) {
      if (name == "setup.sh" || name == "run.sh") text += shell_file(folder / name, content);
    }
    std::vector<Arguments> steps = {node.create(job), node.copy(folder)};
    if (job.keys.setup) steps.push_back(node.run(worker_command("start setup setup.sh")));
    steps.push_back(node.run(worker_command("start run run.sh")));
    steps.push_back(node.deletion());
    for (const Arguments& step : steps) text += shell_line(step) + "\n";
    return text;
  }

  void check(const JobSpec& job) override {
    SupervisedLauncher::check(job);
    TpuNode node = node_for(job);
    node.project = project_of(job);
    if (node.describe()) {
      job.refuse("name", fmt::format("`{}` is in use by a TPU in {}; choose another with --name",
                                     job.name, *job.keys.location));
    }
  }

  void submit(const JobSpec& job) override {
    std::random_device random;
    const Json where = {{"location", *job.keys.location}, {"project", project_of(job)}};
    detach(job, where,
           {{"mark", fmt::format("{:08x}{:08x}", random(), random())},
            {"queued", node_for(job).is_queued}},
           [](Supervisor& supervisor) { return Rental(supervisor).run(); });
  }

  Status cancel(const std::string& name) override {
    Status status = SupervisedLauncher::cancel(name);
    if (status.state != State::kFailed) return status;
    // Its supervisor may have died, or given up, before the TPU was deleted.
    const Record record = Record::of(kTpuVm, name);
    node_of(record).remove();
    if (!record.status().has_ended()) {
      status.state = State::kCancelled;
      status.reason.clear();
      record.set_status(status);
    }
    return status;
  }

 private:
  std::string advice_when_lost(const Record& record) const override {
    return fmt::format("the TPU may still be billed, until `hone job cancel {}` deletes it",
                       record.name());
  }
};

}  // namespace

std::unique_ptr<Launcher> make_tpu_vm_launcher() { return std::make_unique<TpuVmLauncher>(); }

}  // namespace hone::launch
