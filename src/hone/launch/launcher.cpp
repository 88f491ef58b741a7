#include "hone/launch/launcher.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/stopwatch.h"

namespace hone::launch {

void print_log_line(std::string_view source, std::string_view line, int64_t hosts,
                    LogOptions options) {
  if (options.json) {
    fmt::print("{}\n", dump_json({{"source", source}, {"line", line}}));
  } else if (hosts > 1 && !options.main_only) {
    fmt::print("[{}] {}\n", source, line);
  } else {
    fmt::print("{}\n", line);
  }
}

std::unique_ptr<Launcher> make_launcher(const Place& place) {
  switch (place.backend()) {
    case config::Backend::kKubernetes:
      return make_kubernetes_launcher(place);
    case config::Backend::kSlurm:
      return make_slurm_launcher();
    case config::Backend::kTpuVm:
      return make_tpu_vm_launcher();
    case config::Backend::kLocal:
      break;
  }
  return make_local_launcher();
}

Status wait_for_end(Launcher& launcher, const std::string& name, std::optional<double> seconds) {
  // A wait of days will meet a cluster that does not answer for a while.
  constexpr int kMostMisses = 20;
  Status status{.name = name};
  std::string reported;
  int misses = 0;
  for (const Stopwatch watch;; sleep_for(std::clamp(watch.seconds() / 10, 0.1, 15.0))) {
    try {
      status = launcher.status(name);
      misses = 0;
    } catch (const NoSuchJob&) {
      status.state = State::kCancelled;
      status.reason = "it was deleted";
    } catch (const Error& error) {
      if (++misses > kMostMisses) throw;
      log::warn("{}; asking again", error.what());
      continue;
    }
    if (status.has_ended() || (seconds && watch.seconds() >= *seconds)) return status;
    const std::string line = status.summary();
    if (std::exchange(reported, line) != line) log::info("{}: {}", name, line);
  }
}

}  // namespace hone::launch
