#include "hone/base/signals.h"

#include <atomic>

namespace hone {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGUSR1};

std::atomic<bool> stop_received = false;
int stop_guards = 0;

}  // namespace

StopSignals::StopSignals() {
  if (stop_guards++ > 0) return;
  stop_received = false;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { stop_received = true; };
    // Schedulers may repeat SIGTERM; only a person repeats SIGINT.
    action.sa_flags = SA_RESTART | (kSignals[i] == SIGINT ? SA_RESETHAND : 0);
    sigaction(kSignals[i], &action, &previous_[i]);
  }
}

StopSignals::~StopSignals() {
  if (--stop_guards > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  stop_received = false;
}

bool StopSignals::received() { return stop_received; }

void StopSignals::request() { stop_received = true; }

}  // namespace hone
