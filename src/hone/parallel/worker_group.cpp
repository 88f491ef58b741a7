#include "hone/parallel/worker_group.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "hone/base/os/calls.h"
#include "hone/parallel/worker.h"

namespace hone::parallel {
namespace {

std::span<Heartbeat> shared_pulses(size_t count) {
  void* memory = mmap(nullptr, count * sizeof(Heartbeat), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const std::span heartbeats(static_cast<Heartbeat*>(memory), count);
  std::ranges::uninitialized_value_construct(heartbeats);
  return heartbeats;
}

void read_ending(WorkerGroup::Member& member, int status) {
  member.process = -1;
  member.ending = member.heartbeat->ending;
  member.message = member.heartbeat->message.data();
  if (member.ending != Ending::kNotYet) return;
  member.ending = Ending::kFailed;
  member.message =
      WIFEXITED(status)
          ? fmt::format("it exited with status {}", WEXITSTATUS(status))
          : fmt::format("it was ended by a signal ({}){}", strsignal(WTERMSIG(status)),
                        WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace

WorkerGroup::WorkerGroup(const Job& job, int listener)
    : heartbeats_(shared_pulses(job.processes_per_host())) {
  const pid_t supervisor = getpid();
  std::fflush(nullptr);
  for (Heartbeat& heartbeat : heartbeats_) {
    const int rank = job.hosts.index * job.processes_per_host() + static_cast<int>(members_.size());
    const pid_t process = fork();
    if (process == 0) {
      os::signal_when_orphaned(SIGKILL);
      if (getppid() != supervisor) _exit(1);
      if (listener >= 0) close(listener);
      live_as_worker(job, rank, heartbeat);
    }
    Member& member = members_.emplace_back(rank, &heartbeat, process);
    if (process > 0) continue;
    member.ending = Ending::kFailed;
    member.message = fmt::format("cannot start it: {}", std::strerror(errno));
    break;
  }
}

WorkerGroup::~WorkerGroup() {
  kill_all();
  munmap(heartbeats_.data(), heartbeats_.size_bytes());
}

void WorkerGroup::observe() {
  for (Member& member : members_) {
    member.beats.observe(member.heartbeat->beats);
    member.waits.observe(member.heartbeat->waits);
    int status = 0;
    if (member.process > 0 && waitpid(member.process, &status, WNOHANG) != 0)
      read_ending(member, status);
  }
}

void WorkerGroup::kill_all() {
  for (const Member& member : members_) {
    if (member.process > 0) kill(member.process, SIGKILL);
  }
  for (Member& member : members_) {
    if (member.process > 0) waitpid(std::exchange(member.process, -1), nullptr, 0);
  }
}

}  // namespace hone::parallel
