#pragma once

#include <array>
#include <csignal>

namespace hone {

// While one exists, SIGINT, SIGTERM and SIGUSR1 set a flag instead of ending the process, so that a
// run can save first. A second Ctrl-C ends the process at once. They may be nested.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  static bool received();
  // As if one had come.
  static void request();

 private:
  std::array<struct sigaction, 3> previous_{};
};

}  // namespace hone
