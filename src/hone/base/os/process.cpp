#include "hone/base/os/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstring>

#include "hone/base/error.h"
#include "hone/base/os/calls.h"

// posix_spawn and reproc cannot tie a child's life to its parent's. Boost.Process can, but needs
// either pidfd, which many clusters' kernels lack, or a handler for SIGCHLD.
namespace hone::os {
namespace {

std::vector<char*> null_terminated(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

std::vector<std::string> environment_of(const Spawning& how) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  for (const auto& [name, value] : how.variables) {
    const std::string start = name + "=";
    std::erase_if(entries, [&](const std::string& entry) { return entry.starts_with(start); });
    entries.push_back(start + value);
  }
  return entries;
}

// The child shares the parent's memory until it is replaced, so it allocates nothing.
struct Launch {
  const Spawning& how;
  std::vector<char*> arguments, variables;
  int error = 0;

  static int run(void* self) {
    auto& [how, arguments, variables, error] = *static_cast<Launch*>(self);
    if (how.ends_with_us) signal_when_orphaned(SIGTERM);
    if (how.group == Spawning::Group::kNew) setpgid(0, 0);
    if (how.group == Spawning::Group::kNewSession) setsid();
    for (int number = 0; number < std::ssize(how.descriptors); ++number)
      fcntl(dup2(how.descriptors[number], number), F_SETFD, 0);
    execvpe(arguments[0], arguments.data(), variables.data());
    error = errno;
    _exit(127);
  }
};

}  // namespace

pid_t spawn(const std::vector<std::string>& arguments, const Spawning& how) {
  const std::vector<std::string> variables = environment_of(how);
  Launch launch{how, null_terminated(arguments), null_terminated(variables)};
  std::vector<std::max_align_t> stack((1 << 13) + arguments.size());
  // Unlike fork(), this does not copy the page tables of a process that holds a model.
  const pid_t child =
      clone(&Launch::run, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  if (child < 0) throw Error("cannot start {}: {}", arguments.at(0), std::strerror(errno));
  if (launch.error == 0) return child;
  wait_for(child);
  throw InputError("cannot start {}: {}", arguments.at(0), std::strerror(launch.error));
}

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace hone::os
