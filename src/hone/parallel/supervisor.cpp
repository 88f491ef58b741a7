#include "hone/parallel/supervisor.h"

#include <fmt/ranges.h>

#include <thread>

#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/parallel/host_link.h"
#include "hone/parallel/network.h"
#include "hone/parallel/secret.h"
#include "hone/parallel/worker_group.h"

namespace hone::parallel {
namespace {

constexpr int64_t kLongestSilence = 60 * kTicksPerSecond;  // Of a process or a host, at most.
constexpr int64_t kGrace = 3 * kTicksPerSecond;  // For the cause of a lost connection to show.

struct Verdict {
  Ending ending = Ending::kNotYet;
  std::string message;

  explicit operator bool() const { return ending != Ending::kNotYet; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, ending, message)

// What a supervisor tells the others.
struct Report {
  int64_t tick = -1;
  bool should_stop = false;
  bool has_begun = false;
  bool is_slow = false;
  int64_t longest_wait = 0;
  std::vector<int> busy;  // The ranks that wait for no other.
  Verdict verdict;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, tick, should_stop, has_begun, is_slow, longest_wait,
                                   busy, verdict)

bool is_fault(Ending ending) { return ending == Ending::kFailed || ending == Ending::kBadInput; }

class Supervisor {
 public:
  Supervisor(const Job& job, int listener)
      : job_(job),
        timeout_(std::llround(job.timeout_seconds * kTicksPerSecond)),
        workers_(job, listener),
        link_(job.hosts, listener),
        reports_(job.hosts.count),
        silences_(job.hosts.count) {}

  Verdict watch() {
    Verdict verdict;
    while (!verdict) {
      tick();
      verdict = judge();
    }
    workers_.kill_all();
    own().verdict = verdict;
    link_.tell(own());
    for (int64_t ticks = 0; ticks < kGrace && !may_leave(); ++ticks) listen();
    return verdict;
  }

 private:
  Report& own() { return reports_[job_.hosts.index]; }

  bool any(bool Report::* flag) const { return std::ranges::any_of(reports_, flag); }
  bool hears(int host) const {
    return host != job_.hosts.index && (host == 0 || job_.hosts.index == 0);
  }

  void listen() {
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTicksPerSecond));
    const std::vector<Json> heard = link_.reports();
    for (int host = 0; host < job_.hosts.count; ++host) {
      if (!hears(host)) continue;
      if (!heard[host].is_null()) reports_[host] = heard[host];
      silences_[host].observe(reports_[host].tick);
    }
  }

  void tick() {
    listen();
    workers_.observe();
    Report report{own().tick + 1, StopSignals::received() || any(&Report::should_stop),
                  any(&Report::has_begun)};
    for (const WorkerGroup::Member& member : workers_.members()) {
      Heartbeat& heartbeat = *member.heartbeat;
      if (report.should_stop) heartbeat.should_stop = true;
      report.should_stop |= heartbeat.should_stop;
      report.has_begun |= heartbeat.has_begun;
      report.is_slow |= heartbeat.slow_jobs > 0;
      if (member.ending != Ending::kNotYet) continue;
      if (heartbeat.is_waiting()) {
        report.longest_wait = std::max(report.longest_wait, member.waits.ticks());
      } else {
        report.busy.push_back(member.rank);
      }
    }
    own() = report;
    link_.tell(report);
  }

  // The first host holds the store, so it stays until the others have heard.
  bool may_leave() const {
    if (job_.hosts.count == 1 || link_.is_broken()) return true;
    const auto has_ended = [](const Report& report) { return static_cast<bool>(report.verdict); };
    return job_.hosts.index == 0 ? std::ranges::all_of(reports_, has_ended) : link_.has_told();
  }

  Verdict judge() {
    if (Verdict verdict = judge_endings()) return verdict;
    for (const Report& report : reports_) {
      if (is_fault(report.verdict.ending)) return report.verdict;
    }
    if (own().should_stop && !any(&Report::has_begun) && ++ticks_stopping_ > kTicksPerSecond) {
      return {Ending::kStopped,
              "stopped before the first step; the same command starts the run again"};
    }
    if (Verdict verdict = judge_silence()) return verdict;
    return job_.hosts.index == 0 ? judge_waits() : Verdict{};
  }

  Verdict judge_endings() {
    const std::vector<WorkerGroup::Member>& members = workers_.members();
    const auto with = [&](auto is_wanted) {
      return std::ranges::find_if(members, is_wanted, &WorkerGroup::Member::ending);
    };
    if (const auto failed = with(is_fault); failed != members.end()) {
      // An error that all meet is told as the leader's, who may be a moment behind.
      if (members[0].rank == 0 && members[0].ending == Ending::kNotYet &&
          ++ticks_failing_ < kTicksPerSecond / 2)
        return {};
      const bool is_leaders_word =
          failed->rank == 0 && failed->heartbeat->ending != Ending::kNotYet;
      return {failed->ending, is_leaders_word || failed->message.find("rank ") != std::string::npos
                                  ? failed->message
                                  : fmt::format("rank {}: {}", failed->rank, failed->message)};
    }
    if (const auto cut = with([](Ending ending) { return ending == Ending::kCutOff; });
        cut != members.end()) {
      if (++ticks_cut_off_ < kGrace + (job_.hosts.index == 0 ? 0 : kTicksPerSecond)) return {};
      if (Verdict verdict = name_silent_host(kGrace / 2, /*all_joined=*/true)) return verdict;
      return {Ending::kFailed,
              fmt::format("rank {} lost its link to another: {}", cut->rank, cut->message)};
    }
    if (with([](Ending ending) { return ending == Ending::kNotYet; }) != members.end()) return {};
    return {members[0].ending, members[0].message};
  }

  Verdict judge_silence() const {
    const int64_t limit = std::min(timeout_, kLongestSilence);
    for (const WorkerGroup::Member& member : workers_.members()) {
      if (member.ending != Ending::kNotYet || member.beats.ticks() <= limit) continue;
      return {Ending::kFailed, fmt::format("rank {} has shown no sign of life for {} s",
                                           member.rank, limit / kTicksPerSecond)};
    }
    return name_silent_host(limit, any(&Report::has_begun));
  }

  Verdict name_silent_host(int64_t limit, bool all_joined) const {
    const int each = job_.processes_per_host();
    for (int host = 0; host < job_.hosts.count; ++host) {
      // A host's processes may be at work before its first report arrives.
      const bool has_joined = all_joined || reports_[host].tick >= 0;
      const int64_t silence = silences_[host].ticks();
      if (reports_[host].verdict || silence <= (has_joined ? limit : timeout_)) continue;
      const std::string ranks =
          each == 1 ? fmt::format("rank {}", host)
                    : fmt::format("ranks {} to {}", host * each, (host + 1) * each - 1);
      if (has_joined) {
        return {
            Ending::kFailed,
            fmt::format(
                "host {} ({}) has not answered for {} s; it has ended, or the link to it is cut",
                host, ranks, silence / kTicksPerSecond)};
      }
      return {Ending::kFailed,
              fmt::format("host {} ({}) did not join at {} port {} within {} s; start it, check "
                          "MASTER_ADDR and HONE_RUN_SECRET, or raise mesh.timeout_seconds",
                          host, ranks, job_.hosts.address, job_.hosts.port,
                          timeout_ / kTicksPerSecond)};
    }
    return {};
  }

  // A process that is silent as well is named first, since that says more.
  Verdict judge_waits() const {
    const int64_t limit = timeout_ * (any(&Report::is_slow) ? kPatience : 1);
    if (std::ranges::max(reports_, {}, &Report::longest_wait).longest_wait <=
        limit + kTicksPerSecond)
      return {};
    std::vector<int> busy;
    for (const Report& report : reports_)
      busy.insert(busy.end(), report.busy.begin(), report.busy.end());
    const std::string who =
        busy.empty() ? "each other" : fmt::format("rank {}", fmt::join(busy, " and rank "));
    return {Ending::kFailed, fmt::format("the processes have waited {} s for {}; if that is no "
                                         "fault, raise mesh.timeout_seconds",
                                         limit / kTicksPerSecond, who)};
  }

  const Job& job_;
  int64_t timeout_;
  WorkerGroup workers_;  // Forked before the link starts its thread.
  HostLink link_;
  std::vector<Report> reports_;
  std::vector<Stillness> silences_;
  int64_t ticks_stopping_ = 0;
  int64_t ticks_failing_ = 0;
  int64_t ticks_cut_off_ = 0;
};

}  // namespace

void supervise(Job job) {
  Listener listener;
  job.hosts.secret = find_secret(job.hosts.count);
  if (job.hosts.index == 0) listener = Listener::open(job.hosts);
  if (job.hosts.index == 0 && !job.hosts.launcher_serves_store) job.hosts.port = listener.port;
  const StopSignals signals;  // The workers inherit it.
  const auto [ending, message] = Supervisor(job, listener.descriptor).watch();
  if (ending == Ending::kDone) return;
  if (ending == Ending::kStopped) throw Interrupted("{}", message);
  if (ending == Ending::kBadInput) throw InputError("{}", message);
  if (job.hosts.index == 0 && log::on_terminal()) log::info("");  // A killed leader leaves its bar.
  throw Error("{}", message);
}

}  // namespace hone::parallel
