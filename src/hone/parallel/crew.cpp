#include "hone/parallel/crew.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "hone/parallel/worker.h"

namespace hone::parallel {
namespace {

std::span<Pulse> shared_pulses(size_t count) {
  void* memory = mmap(nullptr, count * sizeof(Pulse), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const std::span pulses(static_cast<Pulse*>(memory), count);
  std::ranges::uninitialized_value_construct(pulses);
  return pulses;
}

void read_ending(Crew::Member& member, int status) {
  member.process = -1;
  member.ending = member.pulse->ending;
  member.message = member.pulse->message.data();
  if (member.ending != Ending::kNotYet) return;
  member.ending = Ending::kFailed;
  member.message =
      WIFEXITED(status)
          ? fmt::format("it exited with status {}", WEXITSTATUS(status))
          : fmt::format("it was ended by a signal ({}){}", strsignal(WTERMSIG(status)),
                        WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace

Crew::Crew(const Job& job, int listener) : pulses_(shared_pulses(job.processes_per_host())) {
  const pid_t supervisor = getpid();
  std::fflush(nullptr);
  for (Pulse& pulse : pulses_) {
    const int rank = job.hosts.index * job.processes_per_host() + static_cast<int>(members_.size());
    const pid_t process = fork();
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != supervisor) _exit(1);
      if (listener >= 0) close(listener);
      live_as_worker(job, rank, pulse);
    }
    Member& member = members_.emplace_back(rank, &pulse, process);
    if (process > 0) continue;
    member.ending = Ending::kFailed;
    member.message = fmt::format("cannot start it: {}", std::strerror(errno));
    break;
  }
}

Crew::~Crew() {
  kill_all();
  munmap(pulses_.data(), pulses_.size_bytes());
}

void Crew::observe() {
  for (Member& member : members_) {
    member.beats.observe(member.pulse->beats);
    member.waits.observe(member.pulse->waits);
    int status = 0;
    if (member.process > 0 && waitpid(member.process, &status, WNOHANG) != 0)
      read_ending(member, status);
  }
}

void Crew::kill_all() {
  for (const Member& member : members_) {
    if (member.process > 0) kill(member.process, SIGKILL);
  }
  for (Member& member : members_) {
    if (member.process > 0) waitpid(std::exchange(member.process, -1), nullptr, 0);
  }
}

}  // namespace hone::parallel
