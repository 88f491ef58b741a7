#include "hone/launch/kubernetes/pod_logs.h"

#include <algorithm>
#include <map>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/launch/kubernetes/diagnosis.h"
#include "hone/launch/kubernetes/jobset.h"

namespace hone::launch {
namespace {

// One run of a container. A pod that is made again has another name.
struct LogSource {
  std::string pod;
  std::string container;
  int64_t restarts;

  auto operator<=>(const LogSource&) const = default;
};

std::set<LogSource> started_containers(const Json& pods, bool main_only) {
  std::set<LogSource> sources;
  for (const Json& pod : pods) {
    for (const char* list : {"/status/containerStatuses", "/status/initContainerStatuses"}) {
      for (const Json& container : dig(pod, list)) {
        const Json& state = dig(container, "/state");
        const std::string name = container.at("name");
        if (main_only && name != text_at(pod, "/spec/containers/0/name")) continue;
        if (!state.contains("running") && !state.contains("terminated")) continue;
        sources.insert({text_at(pod, "/metadata/name"), name, container.value("restartCount", 0)});
      }
    }
  }
  return sources;
}

// A `kubectl logs` for each source.
class LogReaders {
 public:
  LogReaders(const Kubectl& kubectl, int64_t hosts, LogOptions options)
      : kubectl_(kubectl), hosts_(hosts), options_(options) {}

  void open(const LogSource& source) {
    if (!seen.insert(source).second) return;
    Arguments words = {"logs", source.pod, "--container=" + source.container};
    if (options_.follow) words.emplace_back("--follow");
    readers_.try_emplace(source, kubectl_.command(words), Child::Options{});
  }

  void print_for(double seconds) {
    for (const Stopwatch watch; watch.seconds() < seconds;) print_some();
  }

  void print_rest() {
    while (!readers_.empty()) print_some();
  }

  std::set<LogSource> seen;

 private:
  void print_some() {
    bool is_idle = true;
    for (auto entry = readers_.begin(); entry != readers_.end();) {
      auto& [source, reader] = *entry;
      const auto lines = reader.new_lines();
      for (const std::string& line : lines.value_or(Arguments{})) {
        print_log_line(source.pod + "/" + source.container, line, hosts_, options_);
        is_idle = false;
      }
      entry = lines ? std::next(entry) : readers_.erase(entry);
    }
    std::fflush(stdout);
    if (is_idle) sleep_for(0.02);
  }

  const Kubectl& kubectl_;
  int64_t hosts_;
  LogOptions options_;
  std::map<LogSource, Child> readers_;
};

}  // namespace

void print_pod_logs(const Kubectl& kubectl, const Json& jobset, LogOptions options) {
  constexpr int64_t kMostFollowed = 64;  // Each is a process and a connection.
  const Status first = jobset_status(jobset);
  if (options.follow && !options.main_only && first.hosts > kMostFollowed) {
    throw InputError("{} has {} pods, and at most {} can be followed; add --main-only", first.name,
                     first.hosts, kMostFollowed);
  }
  std::string selector = pods_of(first.name);
  if (options.main_only) {
    selector +=
        ",jobset.sigs.k8s.io/job-index=0,batch.kubernetes.io/job-completion-index=0,"
        "jobset.sigs.k8s.io/replicatedjob-name=" +
        text_at(jobset, "/spec/replicatedJobs/0/name");
  }
  LogReaders readers(kubectl, first.hosts, options);
  bool has_ended = first.has_ended();
  for (const Stopwatch watch;;) {
    const Json pods = kubectl.items({"pods", selector});
    for (const LogSource& source : started_containers(pods, options.main_only)) {
      readers.open(source);
      if (!options.follow) readers.print_rest();
    }
    if (!options.follow || has_ended) break;
    readers.print_for(std::clamp(watch.seconds() / 10, 0.2, 5.0));
    const auto now = kubectl.find(kJobSets, first.name);
    has_ended = !now || jobset_status(*now).has_ended();
  }
  readers.print_rest();
  if (readers.seen.empty()) {
    log::info("{0} has no pod with a log; see `hone job status {0}`", first.name);
  }
}

}  // namespace hone::launch
