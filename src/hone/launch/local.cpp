#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "hone/base/crypto.h"
#include "hone/base/error.h"
#include "hone/base/os/machine.h"
#include "hone/base/strings.h"
#include "hone/config/load.h"
#include "hone/launch/shell.h"
#include "hone/launch/shipping.h"
#include "hone/launch/supervisor.h"

namespace hone::launch {
namespace {

constexpr config::Backend kLocal = config::Backend::kLocal;

// What a job holds while it runs. The queue counts these; nothing enforces them.
struct Share {
  int64_t cores = 0;
  int64_t memory = 0;
};

// A mesh axis of -1 takes what there is, which is a process a host.
int64_t processes_of(const JobSpec& job) { return std::max(job.training->mesh.size(), job.hosts); }

Share share_of(const JobSpec& job) {
  const int64_t cores = usable_cores();
  Share share{std::min(job.hosts, cores), job.memory * job.hosts};
  if (job.keys.cpus) {
    share.cores = *job.keys.cpus * job.hosts;
  } else if (job.training) {
    share.cores = std::min(job.training->train.threads.value_or(cores) * processes_of(job), cores);
  }
  if (share.cores > cores) {
    job.refuse("cpus", fmt::format("the job would wait for ever for {} cores; this machine has {}",
                                   share.cores, cores));
  }
  if (job.memory > usable_memory() / job.hosts) {
    job.refuse("memory", fmt::format("the job would wait for ever; this machine has {}",
                                     format_bytes(usable_memory())));
  }
  return share;
}

// Left alone, each job of a queue would start a thread for every core.
std::string local_config(const JobSpec& job) {
  config::Config config = *job.training;
  if (!config.train.threads && (job.keys.cpus || job.hosts > 1)) {
    config.train.threads = std::max<int64_t>(share_of(job).cores / processes_of(job), 1);
  }
  return config::to_yaml(config);
}

Arguments local_command(const JobSpec& job) {
  if (!job.training) return {"bash", "-c", *job.keys.command};
  return {own_program(), "train", Record(kLocal, job.name).config_file()};
}

int free_port() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool found = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  if (!found) throw Error("there is no free port on the loopback address");
  return ntohs(address.sin_port);
}

// Starts every host, and gives the status of the first that fails.
int run_hosts(Supervisor& supervisor, const Variables& private_env) {
  const JobSpec& job = supervisor.job();
  const std::string port = std::to_string(free_port());
  const std::string secret = new_secret();
  std::list<Child> hosts;
  for (int64_t rank = 0; rank < job.hosts; ++rank) {
    Variables variables = {{"MASTER_ADDR", "127.0.0.1"},
                           {"MASTER_PORT", port},
                           {"NNODES", std::to_string(job.hosts)},
                           {"NODE_RANK", std::to_string(rank)},
                           {kRunSecret, secret}};
    std::ranges::copy(private_env, std::back_inserter(variables));
    std::ranges::copy(job.inheriting_env(), std::back_inserter(variables));
    const fs::path log = supervisor.record().logs() / fmt::format("{}.log", rank);
    hosts.emplace_back(local_command(job), Child::Options{log, variables});
  }
  supervisor.report(State::kRunning);

  int status = 0;
  bool is_overdue = false;
  for (const Stopwatch watch; status == 0; sleep_for(0.05)) {
    is_overdue = supervisor.is_overdue(watch);
    if (is_overdue || supervisor.is_cancelled()) status = kStoppedStatus;
    bool all_ended = true;
    for (Child& host : hosts) {
      const std::optional<int> ended = host.status();
      all_ended &= ended.has_value();
      if (status == 0) status = ended.value_or(0);
    }
    if (all_ended) break;
  }
  for (const Child& host : hosts) host.signal(SIGTERM);
  for (const Stopwatch watch; watch.seconds() < static_cast<double>(job.grace); sleep_for(0.02)) {
    if (std::ranges::all_of(hosts, &Child::is_gone)) break;
  }
  if (is_overdue) throw Error("stopped at its time limit of {}", *job.keys.time_limit);
  // One host's bad input makes its peers fail too, perhaps sooner.
  const auto refused = [](Child& host) { return host.status() == kBadInputStatus; };
  return std::ranges::any_of(hosts, refused) ? kBadInputStatus : status;
}

class LocalLauncher : public SupervisedLauncher {
 public:
  LocalLauncher() : SupervisedLauncher(kLocal) {}

  std::string render(const JobSpec& job) override {
    constexpr int64_t kMostHosts = 64;
    if (job.hosts > kMostHosts) {
      job.refuse("hosts", fmt::format("this machine stands in for at most {}", kMostHosts));
    }
    check_local_inputs(job);
    const Share share = share_of(job);
    std::string text =
        fmt::format("# {}: hosts {}, cores {}, memory {}\ncd {}\n{}", job.name, job.hosts,
                    share.cores, format_bytes(share.memory),
                    shell_word(fs::current_path().string()), shell_exports(job.inheriting_env()));
    if (job.training) text += shell_file(Record(kLocal, job.name).config_file(), local_config(job));
    return text + shell_line(local_command(job)) + "\n";
  }

  void submit(const JobSpec& job) override {
    const Share share = share_of(job);
    const Json facts = {{"cores", share.cores}, {"memory", share.memory}};
    const Variables private_env = job.private_env();
    detach(job, Json::object(), facts, [&](Supervisor& supervisor) {
      if (job.training) write_file_atomically(supervisor.record().config_file(), local_config(job));
      wait_for_turn(supervisor, share);
      return supervisor.retry([&] { return run_hosts(supervisor, private_env); });
    });
  }

 private:
  std::string advice_when_lost(const Record& /*record*/) const override {
    return "submit it again to go on from its last checkpoint";
  }

  // First come, first served. Only the head of the queue can start, so no two race for a core.
  void wait_for_turn(Supervisor& supervisor, Share need) {
    while (!supervisor.is_cancelled()) {
      Share free{usable_cores(), usable_memory()};
      std::string ahead;
      bool is_earlier = true;
      for (const Record& other : Record::all(kLocal)) {
        is_earlier &= other.name() != supervisor.job().name;
        const Status now = status(other.name());
        if (now.state == State::kQueued && is_earlier) ahead = other.name();
        if (now.state == State::kQueued || now.has_ended()) continue;
        const Json facts = other.read();
        free.cores -= facts.at("cores").get<int64_t>();
        free.memory -= facts.at("memory").get<int64_t>();
      }
      if (!ahead.empty()) {
        supervisor.report(State::kQueued, fmt::format("behind {} in the queue", ahead));
        while (status(ahead).state == State::kQueued && !supervisor.is_cancelled()) sleep_for(0.2);
        continue;
      }
      if (need.cores <= free.cores && need.memory <= free.memory) return;
      supervisor.report(
          State::kQueued,
          need.cores > free.cores
              ? fmt::format("waiting for cores: it needs {}, with {} free", need.cores, free.cores)
              : fmt::format("waiting for memory: it needs {}, with {} free",
                            format_bytes(need.memory), format_bytes(free.memory)));
      sleep_for(0.25);
    }
  }
};

}  // namespace

std::unique_ptr<Launcher> make_local_launcher() { return std::make_unique<LocalLauncher>(); }

}  // namespace hone::launch
