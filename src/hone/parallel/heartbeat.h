#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace hone::parallel {

// Why a process, or the whole run, ended.
enum class Ending {
  kNotYet,
  kDone,
  kStopped,  // By a signal, with nothing lost.
  kBadInput,
  kFailed,
  kCutOff,  // Another process went away, and is the one to name.
};

// A process's signs of life, in memory that it shares with its host's supervisor.
struct Heartbeat {
  std::atomic<int64_t> beats;   // A thread of its own counts these up.
  std::atomic<int64_t> waits;   // Counts up before and after each wait for another process.
  std::atomic<int> slow_jobs;   // Under way, such as a download, for which the others wait longer.
  std::atomic<bool> has_begun;  // From then on, a signal saves the run.
  std::atomic<bool> should_stop;
  std::atomic<Ending> ending;
  std::array<char, 4096> message;

  bool is_waiting() const { return waits % 2 == 1; }
};

// Marks a wait for as long as it lives. The heartbeat may be null.
class Waiting {
 public:
  explicit Waiting(Heartbeat* heartbeat) : heartbeat_(heartbeat) { count(); }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { count(); }

 private:
  void count() const {
    if (heartbeat_ != nullptr) ++heartbeat_->waits;
  }

  Heartbeat* heartbeat_;
};

}  // namespace hone::parallel
