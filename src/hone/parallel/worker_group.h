#pragma once

#include <sys/types.h>

#include <span>

#include "hone/parallel/supervisor.h"

namespace hone::parallel {

// Supervisors count time in their own ticks. A run that is suspended as a whole then takes none.
inline constexpr int64_t kTicksPerSecond = 50;

// For how many ticks a number has stayed the same.
class Stillness {
 public:
  int64_t ticks() const { return ticks_; }
  void observe(int64_t value) { ticks_ = std::exchange(value_, value) == value ? ticks_ + 1 : 0; }

 private:
  int64_t value_ = -1;
  int64_t ticks_ = 0;
};

// One host's worker processes. They end with this object, and with this process.
class WorkerGroup {
 public:
  struct Member {
    int rank = 0;
    Heartbeat* heartbeat = nullptr;
    pid_t process = -1;  // Until it has ended.
    Ending ending = Ending::kNotYet;
    std::string message;
    Stillness beats;
    Stillness waits;
  };

  // The workers close `listener`, unless it is -1.
  WorkerGroup(const Job& job, int listener);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  // Once a tick.
  void observe();
  const std::vector<Member>& members() const { return members_; }
  void kill_all();

 private:
  std::span<Heartbeat> heartbeats_;
  std::vector<Member> members_;
};

}  // namespace hone::parallel
