#pragma once

#include <array>
#include <csignal>

namespace hone {

// While one exists, SIGINT and SIGTERM set a flag instead of ending the process, so that a run can
// save first. A second Ctrl-C ends the process at once.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  static bool received();

 private:
  std::array<struct sigaction, 2> previous_{};
};

}  // namespace hone
